#include "points/grid.h"

#include <cmath>
#include <sstream>
#include <stdexcept>

#include "points/block_kernels.h"
#include "points/voxel_table.h"

namespace fastdl::points {
namespace {

// Beyond this many cells for each point, a bitmap would take more memory than a hash table can.
constexpr double SPARSEST_BITMAP = 128;

// Marks the occupied cells, and numbers each by the marks before it. That has no branch to mispredict, and
// neighbours share cache lines.
size_t number_by_bitmap(const View& view, const Grid& grid, uint32_t* voxel_of) {
    const size_t words = grid.span[0] * grid.span[1] * grid.span[2] / 32 + 1;
    Marks* const bitmap = scratch().tables[0].take<Marks>(words);
    std::fill_n(bitmap, words, Marks{});
    for_each_block(nullptr, view.size(), [&](Rows rows) {
        Cells cells;
        grid.find(view, rows, cells);
        uint32_t* const places = voxel_of + rows.first;
        ravel(cells, rows.count, uint32_t(grid.span[1]), uint32_t(grid.span[2]), places);
        for (int i = 0; i < rows.count; ++i) bitmap[places[i] / 32].bits |= uint32_t(1) << places[i] % 32;
    });
    return count_marks(bitmap, words, voxel_of, view.size());
}

template <class MakeCell>
size_t number_by_hashing(const View& view, const Grid& grid, uint32_t* voxel_of, MakeCell make) {
    using Cell = decltype(make(0, 0, 0));
    VoxelTable<Cell> table(view.size());
    for_each_block(nullptr, view.size(), [&](Rows rows) {
        Cells cells;
        Cell made[BLOCK];
        grid.find(view, rows, cells);
        for (int i = 0; i < rows.count; ++i) made[i] = make(cells.axis[0][i], cells.axis[1][i], cells.axis[2][i]);
        table.look_up(made, rows.count, voxel_of + rows.first);
    });
    return table.size();
}

}  // namespace

Grid::Grid(const Bounds& bounds, double size) : size(size) {
    for (int a = 0; a < 3; ++a) {
        const double low = std::floor(bounds.low[a] / size), high = std::floor(bounds.high[a] / size);
        if (!(low > -0x1p51 && high < 0x1p51)) {
            std::ostringstream cause;
            cause << "voxel_size=" << size << " is too small for coordinates from " << bounds.low[a] << " to " << bounds.high[a];
            throw std::invalid_argument(cause.str());
        }
        first[a] = low, span[a] = uint64_t(high - low) + 1;
    }
}

void Grid::find(const View& view, Rows rows, Cells& cells) const {
    Block block;
    view.load(rows, block);
    find_cells(block, size, first, cells);
}

Numbering number_voxels(const View& view, const Grid& grid) {
    uint32_t* const voxel_of = scratch().voxel_of.take<uint32_t>(view.size());
    const double cells = double(grid.span[0]) * double(grid.span[1]) * double(grid.span[2]);
    if (cells < 0x1p32 && cells <= SPARSEST_BITMAP * double(view.size())) return {voxel_of, number_by_bitmap(view, grid, voxel_of)};

    const auto width = [&](int a) { return 64 - __builtin_clzll(grid.span[a]); };
    const int y_shift = width(2), x_shift = y_shift + width(1);
    const auto packed = [=](uint64_t x, uint64_t y, uint64_t z) { return PackedCell{x << x_shift | y << y_shift | z}; };
    const auto wide = [](uint64_t x, uint64_t y, uint64_t z) { return WideCell{x, y, z}; };
    return {voxel_of, x_shift + width(0) <= 64 ? number_by_hashing(view, grid, voxel_of, packed) : number_by_hashing(view, grid, voxel_of, wide)};
}

}  // namespace fastdl::points

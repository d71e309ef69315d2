#include "points/voxels.h"

#include <algorithm>
#include <tuple>

#include "points/scratch.h"

namespace fastdl::points {
namespace {

uint64_t key_of(const Grid& grid, KeyType type, const Cells& cells, int i) {
    if (type == KeyType::RAVEL) return (cells.axis[0][i] * grid.span[1] + cells.axis[1][i]) * grid.span[2] + cells.axis[2][i];
    uint64_t key = 14695981039346656037u;
    for (int a = 0; a < 3; ++a) key = key * 1099511628211u ^ (cells.axis[a][i] + uint64_t(int64_t(grid.first[a])));
    return key;
}

}  // namespace

std::vector<uint32_t> pick_rows(const View& view, const Grid& grid, uint64_t key) {
    const auto [voxel_of, count] = number_voxels(view, grid);
    // Each point draws a lot, and a voxel keeps the lowest, with its row.
    uint64_t* const lots = scratch().per_voxel.take<uint64_t>(count);
    std::fill_n(lots, count, ~uint64_t(0));
    for (size_t row = 0, end = view.size(); row < end; ++row) {
        uint64_t& lowest = lots[voxel_of[row]];
        const uint64_t lot = draw(key, row) << 32 | row, before = lowest;
        lowest = lot < before ? lot : before;
    }

    // In the order of the rows, later passes read the room from front to back.
    const size_t words = view.size() / 64 + 1;
    uint64_t* const marks = scratch().marks.take<uint64_t>(words);
    std::fill_n(marks, words, 0);
    for (size_t v = 0; v < count; ++v) marks[uint32_t(lots[v]) / 64] |= uint64_t(1) << lots[v] % 64;
    std::vector<uint32_t> rows(count);
    uint32_t* next = rows.data();
    for (size_t w = 0; w < words; ++w)
        for (uint64_t word = marks[w]; word; word &= word - 1) *next++ = uint32_t(64 * w + __builtin_ctzll(word));
    return rows;
}

const Ranked* rank_by_key(const View& view, const Grid& grid, KeyType type, const std::vector<uint32_t>& rows,
                          size_t first, size_t last) {
    Ranked* const ranked = scratch().ranked.take<Ranked>(rows.size());
    Cells cells;
    for_each_block(rows.data(), rows.size(), [&](Rows part) {
        grid.find(view, part, cells);
        for (int i = 0; i < part.count; ++i) ranked[part.first + i] = {key_of(grid, type, cells, i), uint32_t(part.first + i)};
    });
    sort_part(ranked, scratch().spare.take<Ranked>(rows.size()), rows.size(), first, last);

    // Voxels that share a key go by cell, so that their order does not depend on the rows that stand for them.
    const auto cell_of = [&](const Ranked& voxel) {
        grid.find(view, {rows.data(), voxel.item, 1}, cells);
        return std::tuple(cells.axis[0][0], cells.axis[1][0], cells.axis[2][0]);
    };
    while (first && ranked[first - 1].key == ranked[first].key) --first;
    for (size_t end; first < last; first = end) {
        for (end = first + 1; end < rows.size() && ranked[end].key == ranked[first].key;) ++end;
        if (end > first + 1)
            std::sort(ranked + first, ranked + end, [&](const Ranked& a, const Ranked& b) { return cell_of(a) < cell_of(b); });
    }
    return ranked;
}

void sort_by_key(const View& view, const Grid& grid, KeyType type, std::vector<uint32_t>& rows) {
    const Ranked* ranked = rank_by_key(view, grid, type, rows, 0, rows.size());
    std::vector<uint32_t> sorted(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) sorted[i] = rows[ranked[i].item];
    rows.swap(sorted);
}

std::vector<int64_t> group_rows(const View& view, const Grid& grid, KeyType type, int64_t* order) {
    const auto [voxel_of, count] = number_voxels(view, grid);
    std::vector<uint32_t> members(count), next(count);  // one row of each voxel; its population, and then its next place
    for (size_t row = 0; row < view.size(); ++row) members[voxel_of[row]] = uint32_t(row), ++next[voxel_of[row]];
    const Ranked* ranked = rank_by_key(view, grid, type, members, 0, count);
    std::vector<int64_t> counts(count);
    for (size_t v = 0, start = 0; v < counts.size(); start += counts[v++]) counts[v] = std::exchange(next[ranked[v].item], start);
    for (size_t row = 0; row < view.size(); ++row) order[next[voxel_of[row]]++] = int64_t(row);
    return counts;
}

}  // namespace fastdl::points

#include "points/sample.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "points/block_kernels.h"
#include "points/scratch.h"

namespace fastdl::points {
namespace {

enum Purpose { PICKS, CROP_CENTRE, SHUFFLE };

void shuffle(std::vector<uint32_t>& rows, uint64_t key) {
    for (size_t i = 1; i < rows.size(); ++i) std::swap(rows[i], rows[below(draw(key, i), i + 1)]);
}

}  // namespace

Sample::Sample(const Cloud& cloud, std::vector<uint32_t> rows)
    : cloud_(cloud), coord_(cloud.coord, cloud.survey().coord), colour_(cloud.feat, cloud.survey().colour), rows_(std::move(rows)) {}

Sample::Sample(const Cloud& cloud, const std::vector<Step>& coord_steps, const std::vector<Step>& colour_steps,
               const Sampling& sampling, uint64_t key)
    : Sample(cloud, {}) {
    for (const Step& step : coord_steps) coord_.add(step);
    for (const Step& step : colour_steps) colour_.add(step);
    centred_ = sampling.pointcept;
    if (sampling.voxel_size && !sampling.pointcept && coord_.bounds().finite) coord_.subtract_minimum();
    if (!coord_.bounds().finite) throw std::invalid_argument("the coordinates are too large, or a transform made them so");

    if (sampling.voxel_size) {
        rows_ = pick_rows(coord_, grid_.emplace(coord_.bounds(), sampling.voxel_size), draw(key, PICKS));
    } else {
        rows_.resize(cloud.size());
        std::iota(rows_.begin(), rows_.end(), 0);
    }
    if (rows_.size() > sampling.limit)
        crop(sampling, draw(key, CROP_CENTRE));
    else if (grid_ && !sampling.shuffle)
        sort_by_key(coord_, *grid_, KeyType::FNV, rows_);
    if (sampling.shuffle) shuffle(rows_, draw(key, SHUFFLE));
}

void Sample::crop(const Sampling& sampling, uint64_t key) {
    const size_t count = rows_.size(), middle = count / 2;
    const size_t chosen = sampling.random_centre ? below(key, count)
                          : grid_                ? rank_by_key(coord_, *grid_, KeyType::FNV, rows_, middle, middle + 1)[middle].item
                                                 : middle;
    Block block;
    coord_.load({rows_.data(), chosen, 1}, block);
    const Triple centre{block.axis[0][0], block.axis[1][0], block.axis[2][0]};

    Ranked* const ranked = scratch().ranked.take<Ranked>(count);
    for_each_block(rows_.data(), count, [&](Rows part) {
        coord_.load(part, block);
        for (int i = 0; i < part.count; ++i) {
            const double x = block.axis[0][i] - centre[0], y = block.axis[1][i] - centre[1], z = block.axis[2][i] - centre[2];
            const double distance = x * x + y * y + z * z;
            Ranked& point = ranked[part.first + i];
            std::memcpy(&point.key, &distance, sizeof distance);  // doubles from 0 up are in the order of their bits
            point.item = uint32_t(part[i]);
        }
    });
    sort_part(ranked, scratch().spare.take<Ranked>(count), count, sampling.shuffle ? sampling.limit - 1 : 0, sampling.limit);
    rows_.resize(sampling.limit);
    for (size_t i = 0; i < rows_.size(); ++i) rows_[i] = ranked[i].item;
}

void Sample::write(const Destination& into) const {
    const size_t width = cloud_.feat.width;
    // Coordinates wait in double precision for their bounds: a float cannot hold a survey's to a centimetre.
    const auto memory = uintptr_t(scratch().coord.take<Block>(size() / BLOCK + 2));
    Block* const coord = reinterpret_cast<Block*>(memory + -memory % alignof(Block));
    Bounds bounds;
    for_each_block(rows_.data(), size(), [&](Rows rows) {
        Block &block = coord[rows.first / BLOCK], colour;
        coord_.load(rows, block);
        widen(bounds, block);

        colour_.load(rows, colour);
        float* const feat = into.feat + rows.first * width;
        for (int i = 0; i < rows.count; ++i)
            for (int c = 0; c < 3; ++c) feat[i * width + c] = float(colour.axis[c][i]) / 255;
        for (size_t c = 3; c < width; ++c)
            cloud_.feat.read<1>(rows, int(c), [=](int i, int, auto value) { feat[i * width + c] = float(value); });
        cloud_.label.read<1>(rows, 0, [label = into.label + rows.first](int i, int, auto value) { label[i] = int64_t(value); });

        if (!into.cells) return;
        Cells cells;
        find_cells(block, grid_->size, grid_->first, cells);
        for (int i = 0; i < rows.count; ++i)
            for (int a = 0; a < 3; ++a) into.cells[3 * (rows.first + i) + a] = int64_t(cells.axis[a][i]);
    });

    const Triple origin = centred_ ? bounds.middle(0) : bounds.low;
    for_each_block(nullptr, size(), [&](Rows rows) {
        const Block& block = coord[rows.first / BLOCK];
        for (int i = 0; i < rows.count; ++i)
            for (int a = 0; a < 3; ++a) into.coord[3 * (rows.first + i) + a] = float(block.axis[a][i] - origin[a]);
    });
}

}  // namespace fastdl::points

#include "points/view.h"

#include <algorithm>

#include "points/block_kernels.h"
#include "points/noise.h"

namespace fastdl::points {
namespace {

void apply(const Step& step, Rows rows, Block& block) {
    const double* v = step.values.data();
    switch (step.kind) {
        case LINEAR: return map_linearly(block, v, v + 3, v + 6);
        case MATRIX: return multiply(block, v);
        case NOISE: return add_noise(block, rows, uint64_t(v[2]), v[0], v[1]);
        case CLIP: return clip(block, v[0], v[1]);
        case HUE_SATURATION: return shift_hue_and_saturation(block, v[0], v[1]);
        case TO_FLOAT: return round_to_float(block);
        case STRETCH:
        case CENTRE: return;  // View::add has made them linear
    }
}

Step moving_to_origin(const Triple& point) { return {LINEAR, {point[0], point[1], point[2], 1, 1, 1, 0, 0, 0}}; }

Step stretching(const Bounds& bounds, double blend) {
    Step step = moving_to_origin({});
    for (int a = 0; a < 3; ++a) {
        const double low = bounds.low[a], span = bounds.high[a] - low;
        if (span > 0) step.values[a] = low, step.values[3 + a] = 1 - blend + blend * 255 / span, step.values[6 + a] = (1 - blend) * low;
    }
    return step;
}

}  // namespace

View::View(const Columns& columns, std::optional<Bounds> bounds, const std::vector<Step>& steps)
    : columns_(columns), bounds_(bounds) {
    for (const Step& step : steps) add(step);
}

void View::add(Step step) {
    if (step.kind == STRETCH) step = stretching(bounds(), step.values[0]);
    if (step.kind == CENTRE) step = moving_to_origin(bounds().middle(step.values[0] ? bounds().low[2] : 0));
    steps_.push_back(step);
    if (bounds_ && bounds_->finite && (step.kind == LINEAR || step.kind == CLIP || step.kind == TO_FLOAT)) {
        // Rounding is monotonic too, so the corners' images are exactly the new bounds.
        Block corners;
        corners.count = 2;
        for (int a = 0; a < 3; ++a) corners.axis[a][0] = bounds_->low[a], corners.axis[a][1] = bounds_->high[a];
        apply(step, {}, corners);
        widen(bounds_.emplace(), corners);
    } else {
        bounds_.reset();
    }
}

void View::subtract_minimum() {
    add(moving_to_origin(bounds().low));
    if (columns_.number == Number::F32) add({TO_FLOAT, {}});
}

const Bounds& View::bounds() {
    if (!bounds_) {
        Block block;
        bounds_.emplace();
        for_each_block(nullptr, size(), [&](Rows rows) { load(rows, block), widen(*bounds_, block); });
    }
    return *bounds_;
}

void View::load(Rows rows, Block& block) const {
    columns_.load(rows, block);
    for (const Step& step : steps_) apply(step, rows, block);
}

}  // namespace fastdl::points

#pragma once

#include "render/plan.h"

namespace fastdl {

constexpr int MAX_SIDE = 1 << 20;
constexpr long long MAX_PIXELS = 1 << 28;

// One sample's rows of a plan.
struct SamplePlan : Sample {
    const Source* sources;
    const Stage* stages;
    const Tile* tiles;

    const Stage& last() const { return stages[stage_count - 1]; }
    bool ends_image(int stage) const { return stage + 1 == stage_count || starts_image(stages[stage + 1].kind); }
};

template <class T>
bool axis_aligned(const T* map) {
    return map[1] == 0 && map[3] == 0 && map[6] == 0 && map[7] == 0 && map[8] == 1;
}

// Throws std::invalid_argument unless the plan can be rendered within bounds.
void check_plan(const SamplePlan& plan, int input_count);

}  // namespace fastdl

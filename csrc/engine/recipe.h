// For pipelines that learn an image's size only from its file: a sample is planned after its fetch,
// on the same thread, by a function that Numba compiled.
#pragma once

#include <cstdint>
#include <vector>

#include "render/sample_plan.h"

namespace fastdl {

// Fills zeroed tables that have `capacity` stages and tiles. Returns a Refusal.
using Planner = int (*)(const double* steps, int step_count, int64_t key, int64_t position, int width, int height,
                        int capacity, Sample*, Source*, Stage*, Tile*);

enum Refusal : int { PLANNED, CROP_TOO_LARGE, NOTHING_LEFT, TOO_MANY_PIXELS };

struct Recipe {
    Planner planner;
    const double* steps;
    int step_count, capacity;
};

// The tables of one sample at a time.
class Draft {
public:
    // The plan lasts until the next call. Throws std::invalid_argument if the image does not suit the recipe.
    SamplePlan make(const Recipe& recipe, int64_t key, int64_t position, int width, int height);

private:
    Source source_;
    std::vector<Stage> stages_;
    std::vector<Tile> tiles_;
};

}  // namespace fastdl

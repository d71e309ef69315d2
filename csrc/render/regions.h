// Works backwards through a sample's stages to find which pixels of each image can be seen.
#pragma once

#include <vector>

#include "render/rect.h"
#include "render/sample_plan.h"

namespace fastdl {

// How a source's decoded pixels lie over its full-resolution ones: decoded pixel i spans
// [i * reduction - offset, (i + 1) * reduction - offset).
struct Grid {
    int reduction = 1;
    int offset_x = 0, offset_y = 0;
};

struct Regions {
    struct TileUse {
        Rect clip, seen;  // on the canvas
    };
    struct StageUse {
        Rect seen;  // of its output
        double exact[9];
        float map[9];
    };

    std::vector<Rect> sources;  // in decoded pixels
    std::vector<TileUse> tiles;
    std::vector<StageUse> stages;

    // Also restates the maps and clips that read a reduced source in its decoded pixels.
    void find(const SamplePlan& plan, const Grid* grids) { find(plan, grids, {0, 0, plan.last().width, plan.last().height}); }
    // For only the `wanted` part of the last stage.
    void find(const SamplePlan& plan, const Grid* grids, Rect wanted);
};

}  // namespace fastdl

// The most that can be made of a source before any random draw matters: the decoded image, and where the plan
// first resizes all of it, as YOLO does, the result of that. It is what a cache keeps and what samples share.
#pragma once

#include "cache/digest.h"
#include "render/rect.h"
#include "render/sample_plan.h"

namespace fastdl {

class Fitting {
public:
    Fitting(const SamplePlan& plan, int number) : source(plan.sources[number]), index(resizing_stage(plan, number)) {
        if (index < 0) return;
        stage = plan.stages[index], tile = plan.tiles[stage.first_tile];
        stage.first_tile = 0, tile.image = ~0;
    }

    bool resizes() const { return index >= 0; }
    // Only if it resizes.
    SamplePlan plan() const { return {{1, 1, 1}, &source, &stage, &tile}; }

    // Two fittings of one file with the same form give the same pixels.
    uint64_t form() const {
        const uint64_t numbers = digest({source.width, source.height, source.reduction, stage.width, stage.height, stage.filter});
        return digest(stage.values, sizeof stage.values, numbers);
    }

    // On a grid with no offsets, which change no size.
    Rect whole(int reduction) const {
        if (resizes()) return {0, 0, stage.width, stage.height};
        return {0, 0, (source.width + reduction - 1) / reduction, (source.height + reduction - 1) / reduction};
    }

    Source source;
    int index;  // of the stage in the plan, or -1
    Stage stage{};
    Tile tile{};

private:
    static int resizing_stage(const SamplePlan& plan, int number) {
        const Source& source = plan.sources[number];
        int found = -1;
        for (int s = 0; s < plan.stage_count; ++s) {
            const Stage& stage = plan.stages[s];
            if (stage.kind == BLEND && stage.other == found) return -1;
            for (int t = stage.first_tile; stage.kind == RESAMPLE && t < stage.first_tile + stage.tile_count; ++t) {
                const Tile& tile = plan.tiles[t];
                if (tile.image != ~number) continue;
                const bool all = !(tile.x | tile.y | tile.x0 | tile.y0) && tile.x1 == source.width && tile.y1 == source.height;
                const bool only_a_tile = s + 1 < plan.stage_count && plan.stages[s + 1].kind == RESAMPLE;
                if (found >= 0 || !all || !only_a_tile || stage.edge != EDGE_CLAMP || stage.filter > AREA) return -1;
                found = s;
            }
        }
        return found;
    }
};

}  // namespace fastdl

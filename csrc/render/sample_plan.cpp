#include "render/sample_plan.h"

#include <cmath>
#include <stdexcept>
#include <string>

#include "render/rect.h"

namespace fastdl {
namespace {

void require(bool holds, const char* what) {
    if (!holds) throw std::invalid_argument(std::string("invalid plan: ") + what);
}

bool fits(int width, int height) {
    return width > 0 && height > 0 && width <= MAX_SIDE && height <= MAX_SIDE && 1LL * width * height <= MAX_PIXELS;
}

bool finished_before(const SamplePlan& plan, int image, int stage) {
    return image >= 0 && image < stage && plan.ends_image(image);
}

void check_tile(const SamplePlan& plan, int index, const Tile& tile) {
    int width, height;
    if (tile.image < 0) {
        require(~tile.image < plan.source_count, "a tile names no source");
        const Source& source = plan.sources[~tile.image];
        width = source.width, height = source.height;
        require(source.reduction == 1 || (plan.stages[index].tile_count == 1 && tile.x == 0 && tile.y == 0),
                "a reduced source must lie alone at its canvas's origin");
    } else {
        require(finished_before(plan, tile.image, index), "a tile names no finished image");
        width = plan.stages[tile.image].width, height = plan.stages[tile.image].height;
    }
    require(tile.x >= -MAX_SIDE && tile.x <= MAX_SIDE && tile.y >= -MAX_SIDE && tile.y <= MAX_SIDE,
            "a tile lies too far away");
    require(tile.x <= tile.x0 && tile.x0 < tile.x1 && tile.x1 <= tile.x + width && tile.y <= tile.y0 &&
                tile.y0 < tile.y1 && tile.y1 <= tile.y + height,
            "a tile's clip rectangle is empty or leaves its image");
}

void check_resample(const SamplePlan& plan, int index) {
    const Stage& stage = plan.stages[index];
    require(stage.filter == BILINEAR || stage.filter == AREA, "unknown filter");
    require(stage.edge == EDGE_FILL || (stage.edge == EDGE_CLAMP && stage.tile_count == 1),
            "clamped edges need exactly one tile");
    require(axis_aligned(stage.values) || (stage.filter == BILINEAR && stage.edge == EDGE_FILL),
            "a rotated map needs the bilinear filter and a fill colour");
    require(stage.filter != AREA || (std::abs(stage.values[0]) * stage.width <= 2 * MAX_SIDE &&
                                     std::abs(stage.values[4]) * stage.height <= 2 * MAX_SIDE),
            "the area filter is too wide");
    require(stage.first_tile >= 0 && stage.tile_count >= 0 && stage.tile_count <= plan.tile_count - stage.first_tile,
            "a stage names no tile");
    for (int t = 0; t < stage.tile_count; ++t) check_tile(plan, index, plan.tiles[stage.first_tile + t]);
}

void check_pointwise(const SamplePlan& plan, int index) {
    const Stage& stage = plan.stages[index];
    const auto same_size = [&](int i) { return plan.stages[i].width == stage.width && plan.stages[i].height == stage.height; };
    const double* v = stage.values;
    require(index > 0 && same_size(index - 1), "a pointwise stage must follow an image of its size");
    if (stage.kind == HSV) {
        require(v[0] >= 0 && v[0] <= 2 && std::min(v[1], v[2]) >= 0 && std::max(v[1], v[2]) <= MAX_HSV_GAIN,
                "an HSV gain is out of range");
    } else {
        require(stage.kind == BLEND, "unknown stage");
        require(finished_before(plan, stage.other, index) && same_size(stage.other) && v[0] >= 0 && v[0] <= 1,
                "a blend needs a finished image of its size, and a share in [0, 1]");
    }
}

}  // namespace

void check_plan(const SamplePlan& plan, int input_count) {
    require(plan.stage_count > 0, "a sample has no stage");
    for (int i = 0; i < plan.source_count; ++i) {
        const Source& source = plan.sources[i];
        const int r = source.reduction;
        require(source.input >= 0 && source.input < input_count, "a source names no input");
        require(fits(source.width, source.height), "a source is empty or too large");
        require(r == 1 || r == 2 || r == 4 || r == 8, "a reduction is not 1, 2, 4 or 8");
    }
    for (int i = 0; i < plan.stage_count; ++i) {
        const Stage& stage = plan.stages[i];
        require(fits(stage.width, stage.height), "a stage is empty or too large");
        for (double value : stage.values) require(std::abs(value) < 1e20, "a stage holds a value that is not finite");
        (stage.kind == RESAMPLE ? check_resample : check_pointwise)(plan, i);
    }
}

}  // namespace fastdl

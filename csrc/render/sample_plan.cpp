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
        require(source.reduction == 1 ||
                    (plan.stages[index].tile_count == 1 && tile.x == 0 && tile.y == 0 && plan.stages[index].filter < NEAREST),
                "a reduced source must lie alone at its canvas's origin, under a smooth filter");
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
    const double* m = stage.values;
    const int filter = stage.filter;
    const bool separable = filter == AREA || antialiased(filter), picks = filter == NEAREST;
    require(filter >= BILINEAR && filter <= WARP_BICUBIC && stage.edge >= EDGE_FILL && stage.edge <= EDGE_SYMMETRIC,
            "unknown filter or edge");
    require(stage.tile_count == 1 || (stage.edge == EDGE_FILL && filter <= AREA), "this filter or edge needs exactly one tile");
    require(picks || (antialiased(filter) ? stage.edge == EDGE_CLAMP : stage.edge <= (filter <= AREA ? EDGE_CLAMP : EDGE_FILL)),
            "the filter does not take this edge");
    require(axis_aligned(m) || (!separable && stage.edge == EDGE_FILL), "the filter or edge cannot rotate");
    require(filter == BILINEAR || (m[6] == 0 && m[7] == 0 && m[8] == 1), "the filter has no perspective");
    for (const double* row : {m, m + 3}) {
        const double span = std::abs(row[0]) * stage.width + std::abs(row[1]) * stage.height;
        require(!separable || span <= 2 * MAX_SIDE, "the filter is too wide");
        require(filter <= AREA || filter > NEAREST || span + std::abs(row[2]) < 1 << 29, "the map reaches too far");
    }
    require(stage.first_tile >= 0 && stage.tile_count >= 0 && stage.tile_count <= plan.tile_count - stage.first_tile,
            "a stage names no tile");
    for (int t = 0; t < stage.tile_count; ++t) check_tile(plan, index, plan.tiles[stage.first_tile + t]);
}

void check_adjustment(const SamplePlan& plan, int index) {
    const Stage& stage = plan.stages[index];
    const auto same_size = [&](int i) { return plan.stages[i].width == stage.width && plan.stages[i].height == stage.height; };
    const double* v = stage.values;
    require(index > 0 && same_size(index - 1), "an adjustment must follow an image of its size");
    require(stage.kind == ERASE || stage.tile_count == 0, "an adjustment has tiles");
    if (stage.kind == HSV) {
        require(v[0] >= 0 && v[0] <= 2 && std::min(v[1], v[2]) >= 0 && std::max(v[1], v[2]) <= MAX_HSV_GAIN,
                "an HSV gain is out of range");
        require(v[3] >= 0 && v[0] * 180 + v[3] <= 360, "an HSV stage's hue shift is out of range");
    } else if (stage.kind == ERASE) {
        require(stage.first_tile >= 0 && stage.first_tile < plan.tile_count, "an erasure names no tile");
        const Tile& t = plan.tiles[stage.first_tile];
        require(0 <= t.x0 && t.x0 <= t.x1 && t.x1 <= stage.width && 0 <= t.y0 && t.y0 <= t.y1 && t.y1 <= stage.height,
                "an erasure leaves its image");
    } else if (stage.kind == HUE) {
        require(v[0] >= 0 && v[0] < 256, "a hue shift is out of range");
    } else if (stage.kind == BLEND) {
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
        require(stage.kind >= RESAMPLE && stage.kind <= ERASE, "unknown stage");
        require(stage.kind == ERASE || i == 0 || plan.stages[i - 1].kind != ERASE, "a stage follows an erasure");
        (stage.kind == RESAMPLE ? check_resample : check_adjustment)(plan, i);
    }
}

}  // namespace fastdl

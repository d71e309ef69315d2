#include "render/regions.h"

#include <cmath>

namespace fastdl {
namespace {

struct Point {
    double x, y;
};

// Convex, so each of the four cuts adds at most one corner; the rest is room for rounding.
struct Polygon {
    Point corners[64];
    int count;

    // Keeps the part where a x + b y + c >= 0.
    void cut(double a, double b, double c) {
        Point kept[64];
        int n = 0;
        for (int i = 0; i < count; ++i) {
            const Point p = corners[i], q = corners[(i + 1) % count];
            const double dp = a * p.x + b * p.y + c, dq = a * q.x + b * q.y + c;
            if (dp >= 0) kept[n++] = p;
            if ((dp >= 0) != (dq >= 0)) kept[n++] = {p.x + (q.x - p.x) * dp / (dp - dq), p.y + (q.y - p.y) * dp / (dp - dq)};
        }
        std::copy_n(kept, count = n, corners);
    }
};

// The pixels of `clip` within `reach` of where the output rectangle lands.
Rect footprint(Rect output, const float* m, Rect clip, int reach) {
    const double x0 = output.x0, y0 = output.y0, x1 = output.x1, y1 = output.y1;
    Polygon seen{{{x0, y0}, {x1, y0}, {x1, y1}, {x0, y1}}, 4};
    // Cutting in output coordinates also removes whatever lies beyond a perspective's horizon.
    const auto keep = [&](const float* row, double limit, double side) {
        seen.cut(side * (row[0] - limit * m[6]), side * (row[1] - limit * m[7]), side * (row[2] - limit * m[8]));
    };
    const Rect near = grown(clip, reach, reach);
    keep(m, near.x0, 1), keep(m, near.x1, -1), keep(m + 3, near.y0, 1), keep(m + 3, near.y1, -1);
    if (!seen.count) return {};

    Rect found{near.x1, near.y1, near.x0, near.y0};
    for (int i = 0; i < seen.count; ++i) {
        const auto [x, y] = seen.corners[i];
        const double depth = m[6] * x + m[7] * y + m[8];
        if (!(depth > 0)) return clip;
        const int u = int(std::floor(std::clamp<double>((m[0] * x + m[1] * y + m[2]) / depth, near.x0, near.x1)));
        const int v = int(std::floor(std::clamp<double>((m[3] * x + m[4] * y + m[5]) / depth, near.y0, near.y1)));
        found = {std::min(found.x0, u), std::min(found.y0, v), std::max(found.x1, u + 1), std::max(found.y1, v + 1)};
    }
    return overlap(grown(found, reach, reach), clip);
}

// With clamped edges, output that lands outside the clip still reads its rim.
Rect clamped_footprint(Rect output, const float* m, Rect clip, int reach) {
    const auto span = [reach](double step, double shift, int from, int to, int begin, int end) {
        const double a = step * from + shift, b = step * to + shift;
        return std::pair{int(std::clamp<double>(std::floor(std::min(a, b)) - reach, begin, end - 1)),
                         int(std::clamp<double>(std::floor(std::max(a, b)) + reach, begin, end - 1)) + 1};
    };
    const auto [x0, x1] = span(m[0], m[2], output.x0, output.x1, clip.x0, clip.x1);
    const auto [y0, y1] = span(m[4], m[5], output.y0, output.y1, clip.y0, clip.y1);
    return {x0, y0, x1, y1};
}

// How far a filter can read past an output pixel's own extent, with room for the kernels' rounding.
int reach_of(const Stage& stage, const float* map) {
    if (antialiased(stage.filter)) return int(radius_of(stage.filter) * std::max({std::abs(map[0]), std::abs(map[4]), 1.f})) + 2;
    if (stage.filter == NEAREST && !axis_aligned(map)) return 2 + (stage.width + stage.height) / 65536;
    return stage.filter == WARP_BICUBIC ? 3 : 2;
}

Rect reduced(Rect r, Grid grid) {
    const int d = grid.reduction;
    r = shifted(r, grid.offset_x, grid.offset_y);
    return d == 1 ? r : Rect{r.x0 / d, r.y0 / d, (r.x1 + d - 1) / d, (r.y1 + d - 1) / d};
}

}  // namespace

void Regions::find(const SamplePlan& plan, const Grid* grids, Rect wanted) {
    sources.assign(plan.source_count, {});
    tiles.assign(plan.tile_count, {});
    stages.assign(plan.stage_count, {});
    stages.back().seen = wanted;

    for (int s = plan.stage_count - 1; s >= 0; --s) {
        const Stage& stage = plan.stages[s];
        StageUse& use = stages[s];
        if (empty(use.seen)) continue;
        if (stage.kind != RESAMPLE) {
            const Rect needed = starts_image(stage.kind) ? Rect{0, 0, stage.width, stage.height} : use.seen;
            stages[s - 1].seen = hull(stages[s - 1].seen, needed);
            if (stage.kind == BLEND) stages[stage.other].seen = hull(stages[stage.other].seen, use.seen);
            continue;
        }

        const Tile* first = plan.tiles + stage.first_tile;
        const Grid grid = stage.tile_count == 1 && first->image < 0 ? grids[~first->image] : Grid{};
        for (int i = 0; i < 3; ++i) {
            const double depth = stage.values[6 + i];
            use.exact[i] = (stage.values[i] + grid.offset_x * depth) / grid.reduction;
            use.exact[3 + i] = (stage.values[3 + i] + grid.offset_y * depth) / grid.reduction;
            use.exact[6 + i] = depth;
        }
        std::copy_n(use.exact, 9, use.map);

        const int reach = reach_of(stage, use.map);
        for (int t = 0; t < stage.tile_count; ++t) {
            const Tile& tile = first[t];
            const Rect clip = reduced({tile.x0, tile.y0, tile.x1, tile.y1}, grid);
            const Rect seen = stage.edge == EDGE_FILL    ? footprint(use.seen, use.map, clip, reach)
                              : stage.edge == EDGE_CLAMP ? clamped_footprint(use.seen, use.map, clip, reach)
                                                         : clip;
            tiles[stage.first_tile + t] = {clip, seen};
            Rect& image = tile.image < 0 ? sources[~tile.image] : stages[tile.image].seen;
            if (!empty(seen)) image = hull(image, shifted(seen, -tile.x, -tile.y));
        }
    }
}

}  // namespace fastdl

#include "render/renderer.h"

namespace fastdl {

Resample Renderer::bind(const SamplePlan& plan, const Regions& regions, const View* sources, int index) {
    const Stage& stage = plan.stages[index];
    Resample bound{{}, stage.filter, stage.edge, stage.fill, {}, nullptr, 0};
    std::copy_n(regions.stages[index].map, 9, bound.map);
    tiles_.clear();
    for (int t = stage.first_tile; t < stage.first_tile + stage.tile_count; ++t) {
        const Tile& tile = plan.tiles[t];
        const auto [clip, seen] = regions.tiles[t];
        bound.bounds = hull(bound.bounds, clip);
        if (empty(seen)) continue;
        const View& image = tile.image < 0 ? sources[~tile.image] : images_[tile.image];
        tiles_.push_back({pixel_at(image, seen.x0 - tile.x, seen.y0 - tile.y), image.stride, seen});
    }
    bound.tiles = tiles_.data();
    bound.tile_count = int(tiles_.size());
    return bound;
}

void Renderer::apply(const Stage& stage, const Kernels& kernels, Rect area, int y, Pixel* row) const {
    const double* values = stage.values;
    if (stage.kind == HSV) {
        const Gain gains[] = {float(values[0]), float(values[1]), float(values[2])};
        kernels.hsv(row, width(area), gains);
    } else {
        kernels.blend(row, pixel_at(images_[stage.other], area.x0, y), width(area), float(values[0]));
    }
}

// Each row passes through a resample stage and the pointwise stages after it while it is in the
// first-level cache. Only images that a later stage reads are ever held whole.
void Renderer::render(const SamplePlan& plan, const Regions& regions, const View* sources, const Kernels& kernels,
                      Layout layout, unsigned char* slot) {
    images_.assign(plan.stage_count, {});
    if (scratch_.size() < images_.size()) scratch_.resize(images_.size());

    for (int first = 0, last = 0; first < plan.stage_count; first = ++last) {
        while (!plan.ends_image(last)) ++last;
        const Rect area = regions.stages[last].seen;
        if (empty(area)) continue;

        const bool final = last + 1 == plan.stage_count;
        const int columns = width(area);
        const long long stride = final ? 0 : padded(columns);
        Pixel* pixels = scratch_[last].take<Pixel>(stride * height(area) + padded(columns));
        images_[last] = {pixels, stride, area};

        const Resample bound = bind(plan, regions, sources, first);
        resampler_.start(bound, area, kernels);
        for (int y = area.y0; y < area.y1; ++y) {
            Pixel* row = pixels + (y - area.y0) * stride;
            resampler_.row(y, row);
            for (int c = 0; final && layout == CHANNELS_FIRST && c < 3; ++c)
                prefetch(slot + (1LL * c * height(area) + y) * columns, columns);
            for (int s = first + 1; s <= last; ++s) apply(plan.stages[s], kernels, area, y, row);
            if (!final) continue;
            if (layout == CHANNELS_FIRST)
                kernels.store_planes(row, columns, slot + 1LL * y * columns, 1LL * columns * height(area));
            else
                kernels.store_triples(row, columns, layout == CHANNELS_LAST_BGR, slot + 3LL * y * columns);
        }
    }
}

}  // namespace fastdl

#include "render/renderer.h"

namespace fastdl {

Resample Renderer::bind(const SamplePlan& plan, const Regions& regions, const View* sources, int index) {
    const Stage& stage = plan.stages[index];
    Resample bound{{}, regions.stages[index].exact, stage.filter, stage.edge, stage.fill, {}, nullptr, 0};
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

View Renderer::resample(const SamplePlan& plan, const Regions& regions, const View* sources, const Kernels& kernels) {
    const Rect area = regions.stages[0].seen;
    const long long stride = padded(width(area));
    Pixel* pixels = spare_.take<Pixel>(stride * (height(area) + 1) + ROW_PADDING);
    const Resample bound = bind(plan, regions, sources, 0);
    resampler_.start(bound, area, kernels);
    for (int y = area.y0; y < area.y1; ++y) resampler_.row(y, pixels + (y - area.y0) * stride);
    return {pixels, stride, area};
}

// Each row passes through the stage that starts an image and the pointwise stages after it while it
// is in the first-level cache. Only images that a later stage reads are ever held whole.
void Renderer::render(const SamplePlan& plan, const Regions& regions, const View* sources, const Kernels& kernels,
                      const Output& output, unsigned char* slot) {
    images_.assign(plan.stage_count, {});
    if (scratch_.size() < images_.size()) scratch_.resize(images_.size());
    writer_.start(output, plan.last().width, plan.last().height, kernels, slot);

    for (int first = 0, last = 0; first < plan.stage_count; first = ++last) {
        while (!plan.ends_image(last)) ++last;
        const Rect area = regions.stages[last].seen;
        if (empty(area)) continue;

        const bool final = last + 1 == plan.stage_count, resampled = plan.stages[first].kind == RESAMPLE;
        const int room = padded(width(area));
        const long long stride = final ? 0 : room;
        Pixel* pixels = scratch_[last].take<Pixel>(stride * height(area) + room + ROW_PADDING);
        Pixel* spare = spare_.take<Pixel>(room + ROW_PADDING);
        images_[last] = {pixels, stride, area};

        const Resample bound = bind(plan, regions, sources, first);
        if (resampled) resampler_.start(bound, area, kernels);
        adjustments_.clear();
        for (int s = first + resampled; s <= last; ++s) {
            const Stage& stage = plan.stages[s];
            if (stage.kind != ERASE) adjustments_.emplace_back(stage, images_[stage.kind == BLEND ? stage.other : s - 1], kernels);
        }

        for (int y = area.y0; y < area.y1; ++y) {
            Pixel* row = pixels + (y - area.y0) * stride;
            if (final) writer_.prefetch_row(std::min(y + 1, area.y1 - 1));
            if (resampled) resampler_.row(y, row);
            for (const Adjustment& adjustment : adjustments_) adjustment.apply(area, y, row, spare);
            if (final) writer_.row(y, row);
        }
    }

    writer_.finish();
    for (int s = 0; s < plan.stage_count; ++s)
        if (plan.stages[s].kind == ERASE) writer_.erase(plan.stages[s], plan.tiles[plan.stages[s].first_tile]);
}

}  // namespace fastdl

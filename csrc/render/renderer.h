#pragma once

#include <vector>

#include "render/regions.h"
#include "render/resampler.h"

namespace fastdl {

// Renders samples one at a time, and keeps the scratch memory between them. One for each thread.
class Renderer {
public:
    // `sources` cover `regions.sources`. Fills the sample's slot, and keeps no pointer.
    void render(const SamplePlan& plan, const Regions& regions, const View* sources, const Kernels& kernels,
                Layout layout, unsigned char* slot);

private:
    Resample bind(const SamplePlan& plan, const Regions& regions, const View* sources, int stage);
    void apply(const Stage& stage, const Kernels& kernels, Rect area, int y, Pixel* row) const;

    Resampler resampler_;
    std::vector<View> tiles_, images_;
    std::vector<Buffer> scratch_;
};

}  // namespace fastdl

#pragma once

#include <vector>

#include "render/adjustments.h"
#include "render/regions.h"
#include "render/resampler.h"
#include "render/writer.h"

namespace fastdl {

// Renders samples one at a time, and keeps the scratch memory between them. One for each thread.
class Renderer {
public:
    // `sources` cover `regions.sources`. Fills the sample's slot, and keeps no pointer.
    void render(const SamplePlan& plan, const Regions& regions, const View* sources, const Kernels& kernels,
                const Output& output, unsigned char* slot);
    // What is seen of a plan's only stage. The pixels last until the next call.
    View resample(const SamplePlan& plan, const Regions& regions, const View* sources, const Kernels& kernels);

private:
    Resample bind(const SamplePlan& plan, const Regions& regions, const View* sources, int stage);

    Resampler resampler_;
    std::vector<View> tiles_, images_;
    std::vector<Adjustment> adjustments_;
    std::vector<Buffer> scratch_;
    Buffer spare_;
    Writer writer_;
};

}  // namespace fastdl

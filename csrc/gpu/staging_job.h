// Takes each sample as far as the CPU must, and leaves the rest to the GPU.
#pragma once

#include "engine/render_job.h"
#include "gpu/staged.h"

namespace fastdl::gpu {

class StagingJob : public RenderJob {
public:
    // The order's slots count from `memory`, and are not touched. Without `leave_coded`, the CPU decodes every source.
    StagingJob(RenderOrder order, const uint8_t* memory, bool leave_coded);

    // Once the job has ended: the samples that did not fail, in runs that each need at most `bytes` of the GPU's
    // memory, unless one sample alone needs more.
    std::vector<std::vector<StagedSample>> take_waves(size_t bytes);

private:
    void render(int sample, Workspace& workspace) override;
    StagedSource stage(SampleSources& sources, int source) const;

    const uint8_t* const memory_;
    const bool leave_coded_;
    std::vector<std::optional<StagedSample>> staged_;
};

// For a JPEG that the GPU's decoder has refused.
void decode_on_host(StagedSource& source, const Kernels& kernels);

}  // namespace fastdl::gpu

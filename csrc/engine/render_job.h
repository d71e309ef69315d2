// Takes each sample of a batch through fetch, region finding, decode and render.
// Samples with a recipe are bad only if Pillow says so, as in torchvision.
#pragma once

#include <optional>
#include <vector>

#include "engine/work_queue.h"

namespace fastdl {

class RenderJob : public Job {
public:
    explicit RenderJob(RenderOrder order);

    // For each sample, once the job has ended.
    const std::vector<std::optional<Failure>>& failures() const { return failures_; }
    // Whether the files read so far are as they were, and none has failed.
    bool up_to_date();
    const RenderOrder& order() const { return order_; }
    Timings timings() { return files_.timings(); }

    // A job that reads the files of `job` ahead of it, for threads that may wait on slow storage.
    static std::shared_ptr<Job> reads_for(const std::shared_ptr<RenderJob>& job);

protected:
    // Makes the sample from `workspace.sources`, which are open.
    virtual void render(int sample, Workspace& workspace);

    const RenderOrder order_;

private:
    class Reads;

    void run(int sample, Workspace& workspace) override;

    BatchFiles files_;
    std::mutex failures_mutex_;
    std::vector<std::optional<Failure>> failures_;
};

}  // namespace fastdl

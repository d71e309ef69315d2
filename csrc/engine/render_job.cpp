#include "engine/render_job.h"

#include <cerrno>

namespace fastdl {

class RenderJob::Reads : public Job {
public:
    explicit Reads(const std::shared_ptr<RenderJob>& job) : Job(int(job->order_.inputs.size())), job_(job) {}

private:
    void run(int input, Workspace&) override {
        if (const auto job = job_.lock()) job->files_.read_ahead(input);
    }

    const std::weak_ptr<RenderJob> job_;
};

RenderJob::RenderJob(RenderOrder order)
    : Job(int(order.samples.size())), order_(std::move(order)), files_(order_), failures_(order_.samples.size()) {}

std::shared_ptr<Job> RenderJob::reads_for(const std::shared_ptr<RenderJob>& job) { return std::make_shared<Reads>(job); }

void RenderJob::run(int sample, Workspace& workspace) {
    SampleSources& sources = workspace.sources;
    const auto attempt = [&](bool only_other) {
        sources.open(order_, files_, sample, only_other);
        render(sample, workspace);
    };
    std::optional<Failure> failure;
    try {
        try {
            attempt(false);
        } catch (const RefusedFile&) {
            throw;
        } catch (const BadFile& bad) {
            if (!order_.samples[sample].recipe.planner || bad.error) throw;
            attempt(true);
        }
    } catch (const BadFile& bad) {
        failure = {sources.input, bad.error, bad.what()};
    } catch (const std::bad_alloc&) {
        failure = {sources.input, ENOMEM, "out of memory"};
    } catch (const std::exception& other) {
        failure = {sources.input, 0, other.what()};
    }
    sources.close();
    files_.add(sources.spent);
    files_.finish_sample();
    const std::lock_guard lock(failures_mutex_);
    failures_[sample] = std::move(failure);
}

void RenderJob::render(int sample, Workspace& workspace) {
    SampleSources& sources = workspace.sources;
    std::vector<View> views(sources.plan.source_count);
    for (size_t s = 0; s < views.size(); ++s) views[s] = sources.pixels(int(s));
    sources.input = -1;
    Stopwatch watch;
    const OrderedSample& ordered = order_.samples[sample];
    workspace.renderer.render(sources.plan, sources.regions, views.data(), *order_.kernels, ordered.output, ordered.slot);
    sources.spent.render += watch.lap();
}

bool RenderJob::up_to_date() {
    std::unique_lock lock(failures_mutex_);
    for (const auto& failure : failures_)
        if (failure) return false;
    lock.unlock();
    return files_.unchanged();
}

}  // namespace fastdl

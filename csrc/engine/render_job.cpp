#include "engine/render_job.h"

#include <cerrno>

namespace fastdl {
namespace {

void expect_size(Size found, const Source& source) {
    if (found.width == source.width && found.height == source.height) return;
    const auto text = [](int w, int h) { return std::to_string(w) + "x" + std::to_string(h); };
    throw BadFile("it is " + text(found.width, found.height) + ", but the data set has it as " +
                  text(source.width, source.height) + "; if it was replaced, build the data set again");
}

View view_of(const PixelArray& array, Rect area, const Kernels& kernels, Buffer& buffer) {
    if (empty(area)) return {};
    const uint8_t* corner = array.data + area.y0 * array.row_stride + area.x0 * array.channels;
    if (array.channels == 4) return {reinterpret_cast<const Pixel*>(corner), array.row_stride / 4, area};
    const long long stride = width(area);
    Pixel* pixels = buffer.take<Pixel>(stride * height(area));
    for (int y = 0; y < height(area); ++y)
        kernels.load_triples(corner + y * array.row_stride, width(area), array.bgr, pixels + y * stride);
    return {pixels, stride, area};
}

class Stopwatch {
public:
    // The seconds since the last call.
    double lap() {
        const auto before = std::exchange(last_, std::chrono::steady_clock::now());
        return std::chrono::duration<double>(last_ - before).count();
    }

private:
    std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace

RenderJob::RenderJob(RenderOrder order)
    : Job(int(order.samples.size())), order_(std::move(order)), failures_(order_.samples.size()) {}

void RenderJob::run(int sample, Workspace& workspace) {
    int input = -1;
    Timings spent;
    std::optional<Failure> failure;
    try {
        try {
            render(sample, workspace, false, input, spent);
        } catch (const BadFile& bad) {
            if (!order_.samples[sample].recipe.planner || bad.error) throw;
            render(sample, workspace, true, input, spent);
        }
    } catch (const BadFile& bad) {
        failure = {input, bad.error, bad.what()};
    } catch (const std::bad_alloc&) {
        failure = {input, ENOMEM, "out of memory"};
    } catch (const std::exception& other) {
        failure = {input, 0, other.what()};
    }
    const std::lock_guard lock(record_mutex_);
    failures_[sample] = std::move(failure);
    timings_.read += spent.read, timings_.decode += spent.decode, timings_.render += spent.render;
}

// `input` follows the source in hand, so that a failure can be blamed on it.
void RenderJob::render(int sample, Workspace& workspace, bool only_other, int& input, Timings& spent) {
    Stopwatch watch;
    const OrderedSample& ordered = order_.samples[sample];
    const bool deferred = ordered.recipe.planner;
    SamplePlan plan = ordered.plan;
    const int count = deferred ? 1 : plan.source_count;
    while (int(workspace.slots.size()) < count) workspace.slots.emplace_back();
    std::vector<PixelArray> arrays(count);
    std::vector<Grid> grids(count);
    std::vector<View> views(count);

    for (int s = 0; s < count; ++s) {
        const Input& given = order_.inputs[input = deferred ? sample : plan.sources[s].input];
        ImageFile& file = workspace.slots[s].file;
        arrays[s] = given.pixels;
        if (!given.pixels.data) {
            const bool ordinary = !only_other && file.fetch(given.path);
            if (!order_.upright) file.ignore_orientation();
            spent.read += watch.lap();
            if (!ordinary) arrays[s] = order_.decode_other(given.path);
            spent.decode += watch.lap();
            const std::lock_guard lock(record_mutex_);
            stamps_.emplace_back(input, file.stamp());
        }
        const Size size = arrays[s].data ? arrays[s].size : file.size();
        if (deferred) {
            plan = workspace.draft.make(ordered.recipe, order_.key, order_.position + sample, size.width, size.height);
            if (plan.last().width != ordered.size.width || plan.last().height != ordered.size.height)
                throw std::runtime_error("its size changed while it was being loaded");
        }
        expect_size(size, plan.sources[s]);
        if (!arrays[s].data) grids[s] = file.grid(plan.sources[s].reduction);
    }

    workspace.regions.find(plan, grids.data());

    for (int s = 0; s < count; ++s) {
        input = deferred ? sample : plan.sources[s].input;
        Workspace::Slot& slot = workspace.slots[s];
        const Rect area = workspace.regions.sources[s];
        views[s] = arrays[s].data ? view_of(arrays[s], area, *order_.kernels, slot.pixels)
                                  : slot.file.decode(grids[s].reduction, area);
    }

    spent.decode += watch.lap();
    input = -1;
    workspace.renderer.render(plan, workspace.regions, views.data(), *order_.kernels, ordered.output, ordered.slot);
    spent.render += watch.lap();
}

Timings RenderJob::timings() {
    const std::lock_guard lock(record_mutex_);
    return timings_;
}

bool RenderJob::up_to_date() {
    const std::lock_guard lock(record_mutex_);
    for (const auto& failure : failures_)
        if (failure) return false;
    for (const auto& [input, stamp] : stamps_)
        if (!stamp.settled || stamp_of(order_.inputs[input].path).hash != stamp.hash) return false;
    return true;
}

}  // namespace fastdl

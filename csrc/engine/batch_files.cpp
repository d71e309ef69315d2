#include "engine/batch_files.h"

#include <map>
#include <string_view>

#include "engine/fitting.h"

namespace fastdl {
namespace {

constexpr size_t MOST_READ_AHEAD = 256 << 20;  // in the whole process
std::atomic<size_t> bytes_read_ahead{0};

std::shared_ptr<const File> preloaded(const std::string& path) {
    auto opened = std::make_unique<File>(path, MAX_FILE_SIZE);
    const size_t size = opened->size();
    const bool fits = (bytes_read_ahead += size) <= MOST_READ_AHEAD;
    const std::shared_ptr<File> file(opened.release(), [size](File* spent) { bytes_read_ahead -= size, delete spent; });
    if (!fits) return nullptr;
    file->preload();
    return file;
}

}  // namespace

void count_read(double seconds, size_t bytes, Timings& spent) {
    spent.read += seconds;
    // One slow read among quick ones was more likely interrupted by another thread.
    static thread_local uint8_t slow_lately = 0;
    const bool slow = seconds > 2e-4 + 1e-9 * double(bytes);
    if (slow && slow_lately) spent.stalled += seconds;
    slow_lately = uint8_t(slow_lately << 1 | slow);
}

std::shared_ptr<Buffer> BufferPool::take() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) idle_.push_back(std::make_unique<Buffer>());
    Buffer* buffer = idle_.back().release();
    idle_.pop_back();
    return {buffer, [home = weak_from_this()](Buffer* spent) {
                std::unique_ptr<Buffer> owned(spent);
                if (const auto pool = home.lock()) {
                    const std::lock_guard lock(pool->mutex_);
                    pool->idle_.push_back(std::move(owned));
                }
            }};
}

void SharedImage::give(Fitted fitted, std::shared_ptr<Buffer> memory) {
    const std::lock_guard lock(mutex_);
    fitted_ = fitted, memory_ = std::move(memory);
    done_.notify_all();
}

void SharedImage::fail(std::exception_ptr error) {
    const std::lock_guard lock(mutex_);
    error_ = error;
    done_.notify_all();
}

Fitted SharedImage::wait() {
    std::unique_lock lock(mutex_);
    done_.wait(lock, [this] { return fitted_ || error_; });
    if (error_) std::rethrow_exception(error_);
    return *fitted_;
}

BatchFiles::BatchFiles(const RenderOrder& order)
    : order_(order), first_naming_(order.inputs.size()), samples_left_(order.samples.size()), states_(order.inputs.size()),
      files_(order.inputs.size()) {
    for (size_t input = 0; input < first_naming_.size(); ++input) first_naming_[input] = int(input);
    if (order.share_images) find_shared_images();
}

void BatchFiles::find_shared_images() {
    std::map<std::pair<std::string_view, uint64_t>, std::vector<std::pair<int, int>>> uses;
    for (int sample = 0; sample < int(order_.samples.size()); ++sample) {
        const SamplePlan& plan = order_.samples[sample].plan;
        for (int s = 0; s < plan.source_count; ++s) {
            const Fitting fitting(plan, s);
            const Input& input = order_.inputs[fitting.source.input];
            // What is seen of a reduced source depends on its file's orientation, which is not known yet.
            if (!input.pixels.data && (fitting.resizes() || fitting.source.reduction == 1))
                uses[{input.path, fitting.form()}].emplace_back(sample, s);
        }
    }
    Regions regions;
    for (const auto& [name, places] : uses) {
        if (places.size() < 2) continue;
        shared_.resize(order_.samples.size());
        SharedImage& image = images_.emplace_back();
        for (const auto& [sample, s] : places) {
            const SamplePlan& plan = order_.samples[sample].plan;
            const Fitting fitting(plan, s);
            regions.find(plan, std::vector<Grid>(plan.source_count).data());
            image.area = hull(image.area, fitting.resizes() ? regions.stages[fitting.index].seen : regions.sources[s]);
            shared_[sample].resize(plan.source_count);
            shared_[sample][s] = &image;
            first_naming_[fitting.source.input] = order_.samples[places[0].first].plan.sources[places[0].second].input;
        }
    }
    for (size_t sample = 0; sample < shared_.size(); ++sample) shared_[sample].resize(order_.samples[sample].plan.source_count);
}

void BatchFiles::read_ahead(int input) {
    const Input& given = order_.inputs[input];
    std::unique_lock lock(mutex_);
    if (given.pixels.data || first_naming_[input] != input || states_[input] != State::UNREAD) return;
    states_[input] = State::READING;
    lock.unlock();
    Stopwatch watch;
    std::shared_ptr<const File> file;
    try {
        if (!given.cache || !CachedFile(order_, given, stamp_of(given.path)).size()) file = preloaded(given.path);
    } catch (const std::exception&) {
    }
    lock.lock();
    count_read(watch.lap(), file ? file->size() : 0, timings_);
    states_[input] = State::TAKEN, files_[input] = std::move(file);
    read_.notify_all();
}

std::shared_ptr<const File> BatchFiles::open(int input) {
    input = first_naming_[input];
    std::unique_lock lock(mutex_);
    read_.wait(lock, [&] { return states_[input] != State::READING; });
    states_[input] = State::TAKEN;
    if (files_[input]) return std::move(files_[input]);
    lock.unlock();
    return std::make_shared<const File>(order_.inputs[input].path, MAX_FILE_SIZE);
}

void BatchFiles::finish_sample() {
    if (--samples_left_ == 0)
        for (SharedImage& image : images_) image.memory_.reset();
}

void BatchFiles::note(int input, Stamp stamp) {
    const std::lock_guard lock(mutex_);
    stamps_.emplace_back(input, stamp);
}

void BatchFiles::add(const Timings& spent) {
    const std::lock_guard lock(mutex_);
    timings_.read += spent.read, timings_.decode += spent.decode, timings_.render += spent.render;
    timings_.stalled += spent.stalled;
}

Timings BatchFiles::timings() {
    const std::lock_guard lock(mutex_);
    return timings_;
}

bool BatchFiles::unchanged() {
    std::unique_lock lock(mutex_);
    auto stamps = stamps_;
    for (size_t input = 0; input < files_.size(); ++input) {
        if (states_[input] == State::READING) return false;
        if (files_[input]) stamps.emplace_back(input, files_[input]->stamp());
    }
    lock.unlock();
    for (const auto& [input, stamp] : stamps)
        if (!stamp.settled || stamp_of(order_.inputs[input].path).hash != stamp.hash) return false;
    return true;
}

}  // namespace fastdl

// What the samples of one job share about its files: bytes that were read ahead, and images that several show.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>

#include "engine/pixel_cache.h"

namespace fastdl {

// Keeps a thread's buffers for shared images from batch to batch: fresh pages cost a third of a decode.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
public:
    std::shared_ptr<Buffer> take();

private:
    std::mutex mutex_;
    std::vector<std::unique_ptr<Buffer>> idle_;
};

// A fitted image that the first sample to need it makes for all.
class SharedImage {
public:
    // True for one caller, who must then call `give` or `fail` before waiting for any other.
    bool claim() { return !claimed_.exchange(true); }
    void give(Fitted fitted, std::shared_ptr<Buffer> memory);
    void fail(std::exception_ptr error);
    Fitted wait();

    Rect area{};  // all that any sample sees of it

private:
    friend class BatchFiles;

    std::atomic<bool> claimed_{false};
    std::mutex mutex_;
    std::condition_variable done_;
    std::optional<Fitted> fitted_;
    std::exception_ptr error_;
    std::shared_ptr<Buffer> memory_;
};

class BatchFiles {
public:
    explicit BatchFiles(const RenderOrder& order);

    // Null unless several sources show the same image.
    SharedImage* shared(int sample, int source) const { return shared_.empty() ? nullptr : shared_[sample][source]; }
    // For a thread that only reads. Faults are left for `open` to meet.
    void read_ahead(int input);
    // The file, perhaps read already. Throws BadFile.
    std::shared_ptr<const File> open(int input);
    // Call as each sample ends.
    void finish_sample();

    void note(int input, Stamp stamp);
    void add(const Timings& spent);
    Timings timings();
    // Whether the files noted so far are as they were.
    bool unchanged();

private:
    enum class State : char { UNREAD, READING, TAKEN };

    void find_shared_images();

    const RenderOrder& order_;
    std::deque<SharedImage> images_;
    std::vector<std::vector<SharedImage*>> shared_;
    std::vector<int> first_naming_;  // for each input, the first with its path, if they share an image
    std::atomic<size_t> samples_left_;

    std::mutex mutex_;
    std::condition_variable read_;
    std::vector<State> states_;
    std::vector<std::shared_ptr<const File>> files_;
    std::vector<std::pair<int, Stamp>> stamps_;
    Timings timings_;
};

// Files the time that fetching a file took under `spent`.
void count_read(double seconds, size_t bytes, Timings& spent);

}  // namespace fastdl

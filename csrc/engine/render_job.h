// Takes each sample of a batch through fetch, region finding, decode and render.
// Samples with a recipe are bad only if Pillow says so, as in torchvision.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "engine/work_queue.h"

namespace fastdl {

// Rows of `channels` (3 or 4) bytes a pixel, kept alive by `owner` or by the job's maker.
struct PixelArray {
    const uint8_t* data = nullptr;
    Size size;
    int channels = 0;
    bool bgr = false;
    long long row_stride = 0;
    std::shared_ptr<void> owner;
};

struct Input {
    std::string path;
    PixelArray pixels;  // used instead of the path, if present
};

struct Failure {
    int input;  // -1 if no source is to blame
    int error;  // errno, or 0
    std::string cause;
};

struct OrderedSample {
    SamplePlan plan;
    Recipe recipe;  // if it has a planner, it makes the plan, from the input with the sample's number
    Size size;      // of the slot
    Output output;
    uint8_t* slot;
};

struct RenderOrder {
    std::vector<OrderedSample> samples;
    std::vector<Input> inputs;
    int64_t key = 0, position = 0;  // for the recipes
    bool upright = true;            // whether a file's EXIF orientation is applied
    const Kernels* kernels;
    // Decodes a whole file that TurboJPEG does not take. Throws BadFile.
    std::function<PixelArray(const std::string& path)> decode_other;
    std::shared_ptr<void> owner;  // of the plan, the slots and the inputs' pixels
};

// Thread time spent on a job's samples so far, in seconds.
struct Timings {
    double read = 0, decode = 0, render = 0;
};

class RenderJob : public Job {
public:
    explicit RenderJob(RenderOrder order);

    // For each sample, once the job has ended.
    const std::vector<std::optional<Failure>>& failures() const { return failures_; }
    // Whether the files read so far are as they were, and none has failed.
    bool up_to_date();
    Timings timings();

private:
    void run(int sample, Workspace& workspace) override;
    void render(int sample, Workspace& workspace, bool only_other, int& input, Timings& spent);

    const RenderOrder order_;
    std::mutex record_mutex_;
    Timings timings_;
    std::vector<std::optional<Failure>> failures_;
    std::vector<std::pair<int, Stamp>> stamps_;
};

}  // namespace fastdl

// What a job is asked to render.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "cache/store.h"
#include "engine/image_file.h"
#include "engine/recipe.h"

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
    Store* cache = nullptr;  // of decoded pixels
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
    long long most_pixels = MAX_PIXELS;  // a larger image is left to `decode_other`
    bool share_images = true;       // whether one sample decodes an image for all that show it
    const Kernels* kernels;
    // Decodes a whole file that TurboJPEG does not take. Throws BadFile.
    std::function<PixelArray(const std::string& path)> decode_other;
    std::shared_ptr<void> owner;  // of the plan, the slots, and the inputs' pixels and caches
};

// Thread time spent on a job's samples so far, in seconds.
struct Timings {
    double read = 0, decode = 0, render = 0;
    double stalled = 0;  // the part of `read` that went on files which were not in memory
};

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

}  // namespace fastdl

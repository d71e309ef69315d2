// The GPU's kernels. Each is a kind of task, which does one thing for every point of a rectangle, in any order.
// A launch runs all of a batch's tasks of one kind that do not depend on each other.
// The host can run the same code, one thread after another. The headers of the reference kernels go before it.
#pragma once

#ifdef __CUDACC_RTC__
#define FASTDL_ATOMIC_ADD(counter, amount) atomicAdd(reinterpret_cast<unsigned long long*>(counter), (unsigned long long)(amount))
#else
#define FASTDL_ATOMIC_ADD(counter, amount) (*(counter) += (amount))
#endif

namespace fastdl::gpu {

struct Extent {
    int width, height;
};

FASTDL_PIXEL Pixel view_pixel(const View& view, int x, int y) {
    return view.pixels[(y - view.area.y0) * view.stride + (x - view.area.x0)];
}

// Turns packed RGB, as it was decoded or uploaded, into the upright Pixels of a source.
// GPU decoders have no reduced scale, so the mean of each square stands for TurboJPEG's shortened DCT.
struct Unpack {
    struct Offset {
        int x, y;
    };

    Extent extent, given;
    const unsigned char* triples;
    Offset corner, right, down;  // in `triples`: the first pixel's square, and the steps to its neighbours'
    int reduction;
    Pixel* out;

    FASTDL_PIXEL void operator()(int x, int y) const {
        const int left = corner.x + x * right.x + y * down.x, top = corner.y + x * right.y + y * down.y;
        unsigned sums[3] = {};
        for (int j = 0; j < reduction; ++j) {
            const unsigned char* row = triples + 3LL * given.width * clamp_index(top + j, 0, given.height);
            for (int i = 0; i < reduction; ++i)
                for (int c = 0; c < 3; ++c) sums[c] += row[3 * clamp_index(left + i, 0, given.width) + c];
        }
        const float share = 1.f / float(reduction * reduction);
        out[1LL * y * extent.width + x] = Scalar::pack(float(sums[0]) * share, float(sums[1]) * share, float(sums[2]) * share);
    }
};

// One of Pillow's filters, for `count` output pixels along an axis.
struct Weights {
    int count, taps;
    int* firsts;
    unsigned* weights;  // [tap][pixel], so that neighbouring threads read neighbouring words

    // `line` is the canvas's pixel number `begin`, and `step` leads to the next, as far as `end`.
    FASTDL_PIXEL Pixel filter(int i, const Pixel* line, long long step, int begin, int end) const {
        unsigned sums[3] = {};
        for (int tap = 0, first = firsts[i]; tap < taps; ++tap) {
            const Pixel p = line[(clamp_index(first + tap, begin, end) - begin) * step];
            for (int c = 0; c < 3; ++c) sums[c] += weights[1LL * tap * count + i] * (p >> 8 * c & 255);
        }
        Pixel result = 0;
        for (int c = 0; c < 3; ++c) result |= Pixel(PillowTaps::level(int(sums[c]))) << 8 * c;
        return result;
    }
};

// Fills Weights. They need double precision, which is too slow to repeat for every pixel.
struct Weigh {
    Extent extent;
    Resample stage;
    int axis, first_pixel;
    Weights out;

    FASTDL_PIXEL void operator()(int i, int) const {
        const PillowTaps taps = PillowTaps::at(stage, axis, first_pixel + i);
        out.firsts[i] = taps.first;
        for (int tap = 0; tap < out.taps; ++tap) out.weights[1LL * tap * out.count + i] = taps.weight(tap);
    }
};

// The first of Pillow's two passes.
struct Across {
    Extent extent;
    View tile;
    Weights columns;
    Pixel* out;

    FASTDL_PIXEL void operator()(int x, int y) const {
        out[1LL * y * extent.width + x] = columns.filter(x, tile.pixels + y * tile.stride, 1, tile.area.x0, tile.area.x1);
    }
};

// Adds up a whole image for CONTRAST, or counts each channel's levels. A point is a strip of one column.
struct Count {
    static constexpr int STRIP = 16;
    Extent extent;
    View image;
    int kind;
    long long* counts;  // zeros at first

    FASTDL_PIXEL void operator()(int x, int strip) const {
        long long sum = 0;
        for (int y = strip * STRIP; y < (strip + 1) * STRIP && y < image.area.y1; ++y) {
            const Pixel p = view_pixel(image, x, y);
            sum += luma(p);
            for (int c = 0; c < 3 && kind != CONTRAST; ++c) FASTDL_ATOMIC_ADD(counts + 256 * c + (p >> 8 * c & 255), 1);
        }
        if (kind == CONTRAST) FASTDL_ATOMIC_ADD(counts, sum);
    }
};

// Turns those counts into a table for each channel.
struct Tabulate {
    Extent extent, image;
    int kind;
    Mix mix;
    const long long* counts;
    unsigned char* tables;

    FASTDL_PIXEL void operator()(int channel, int) const {
        unsigned char* table = tables + 256 * channel;
        if (kind == AUTOCONTRAST) return stretch(counts + 256 * channel, table);
        if (kind == EQUALIZE) return equalize(counts + 256 * channel, 1LL * image.width * image.height, table);
        const Pixel mean = mean_grey(counts[0], image.width, image.height);
        for (Pixel level = 0; level < 256; ++level) table[level] = (unsigned char)blend_channel<Scalar, 0>(level, mean, mix);
    }
};

// A stage that keeps its image's size.
struct Step {
    int kind;
    float values[4];
    const unsigned char* tables;
    View other;  // as for Adjustment

    FASTDL_PIXEL Pixel apply(Pixel p, int x, int y) const {
        const Mix mix{values[0], values[1]};
        switch (kind) {
            case POSTERIZE:
            case SOLARIZE: {
                const int value = int(values[0]);
                return Pixel(mapped_level(kind, value, p & 255) | mapped_level(kind, value, p >> 8 & 255) << 8 |
                             mapped_level(kind, value, p >> 16 & 255) << 16);
            }
            case HSV: {
                const Gain gains[] = {{values[0], int(values[3])}, values[1], values[2]};
                return hsv_pixel(p, gains);
            }
            case HUE: return turn_hue<Scalar>(p, values[0]);
            case BLEND: return blend<Scalar>(p, view_pixel(other, x, y), mix);
            case BRIGHTNESS: return blend<Scalar>(p, 0, mix);
            case SATURATION: return mix.share == 0 ? grey(p) : blend<Scalar>(p, grey(p), mix);
            case SHARPNESS:
                if (x == 0 || y == 0 || x == other.area.x1 - 1 || y == other.area.y1 - 1) return p;
                return blend<Scalar>(p, smoothed<Scalar>([&](int dx, int dy) { return view_pixel(other, x + dx, y + dy); }), mix);
            default: return Pixel(tables[p & 255] | tables[256 + (p >> 8 & 255)] << 8 | tables[512 + (p >> 16 & 255)] << 16);
        }
    }
};

struct Erasure {
    Rect area;
    unsigned seed;
    float means[3], deviations[3];
    const float* quantiles;

    FASTDL_PIXEL bool covers(int x, int y) const { return x >= area.x0 && x < area.x1 && y >= area.y0 && y < area.y1; }

    // The draws run through each noisy channel in turn, row by row.
    FASTDL_PIXEL float element(int channel, int x, int y) const {
        if (deviations[channel] == 0) return means[channel];
        long long rows = y - area.y0;
        for (int c = 0; c < channel; ++c) rows += deviations[c] == 0 ? 0 : area.y1 - area.y0;
        Noise noise(seed);
        noise.skip(rows * (area.x1 - area.x0) + (x - area.x0));
        return means[channel] + deviations[channel] * quantiles[noise.next()];
    }
};

// Starts an image, takes it through its pointwise stages, and keeps it for a later task or writes it into the batch.
struct Paint {
    enum Start : int { FROM_BEFORE, FROM_PICKS, FROM_CANVAS };

    Extent extent;
    int x0, y0;  // of the part of the image that is needed
    int start;
    View before;  // the image before, or what Across made
    Weights rows;
    const int *picked_x, *picked_y;
    Resample stage;
    const Step* steps;
    int step_count;
    Pixel* out;  // or, for a sample's last image:
    unsigned char* slot;
    Output output;
    const Erasure* erasures;
    int erasure_count;

    FASTDL_PIXEL void operator()(int x, int y) const {
        Pixel p = first_colour(x, y);
        for (int s = 0; s < step_count; ++s) p = steps[s].apply(p, x0 + x, y0 + y);
        if (out)
            out[1LL * y * extent.width + x] = p;
        else
            write(p, x, y);
    }

    FASTDL_PIXEL Pixel first_colour(int x, int y) const {
        if (start == FROM_BEFORE) return view_pixel(before, x0 + x, y0 + y);
        if (start == FROM_PICKS) return canvas_pixel(stage, stage.edge, picked_x[x], picked_y[y]);
        if (antialiased(stage.filter)) return rows.filter(y, before.pixels + x, before.stride, before.area.y0, before.area.y1);
        return resample_pixel(stage, x0 + x, y0 + y);
    }

    FASTDL_PIXEL void write(Pixel p, int x, int y) const {
        const bool planar = output.layout == CHANNELS_FIRST || output.channels == 1;
        const long long pixel = 1LL * y * extent.width + x;
        int erasure = erasure_count - 1;
        while (erasure >= 0 && !erasures[erasure].covers(x, y)) --erasure;
        for (int c = 0; c < output.channels; ++c) {
            float value = float(p >> 8 * (!planar && output.layout == CHANNELS_LAST_BGR ? 2 - c : c) & 255);
            if (output.element != UINT8) value = (value + output.offsets[c]) / output.divisors[c];
            if (erasure >= 0) value = erasures[erasure].element(c, x, y);
            const long long at = planar ? 1LL * c * extent.width * extent.height + pixel : 3 * pixel + c;
            if (output.element == UINT8)
                slot[at] = (unsigned char)clamp<Scalar>(value, 0, 255);
            else if (output.element == FLOAT32)
                reinterpret_cast<float*>(slot)[at] = value;
            else
                reinterpret_cast<unsigned short*>(slot)[at] =
                    Scalar::low_halves(output.element == FLOAT16 ? to_float16<Scalar>(value) : to_bfloat16<Scalar>(value));
        }
    }
};

// In the order in which those of one depth must be launched.
#define FASTDL_KERNELS(X) X(Unpack) X(Weigh) X(Count) X(Tabulate) X(Across) X(Paint)

// A block of threads covers a square of points. Each thread takes several, which spreads the cost of finding its task.
constexpr int BLOCK_SIDE = 32, BLOCK_THREADS = 256;

FASTDL_PIXEL int blocks_along(int points) { return (points + BLOCK_SIDE - 1) / BLOCK_SIDE; }

// `first_blocks` has each task's first block.
template <class Task>
FASTDL_PIXEL void run_thread(const Task* tasks, const int* first_blocks, int count, int block, int thread) {
    int low = 0;
    for (int high = count; high - low > 1;) {
        const int middle = (low + high) / 2;
        (first_blocks[middle] <= block ? low : high) = middle;
    }
    const Task& task = tasks[low];
    const int place = block - first_blocks[low], across = blocks_along(task.extent.width);
    const int x = place % across * BLOCK_SIDE + thread % BLOCK_SIDE, top = place / across * BLOCK_SIDE;
    if (x >= task.extent.width) return;
    for (int y = top + thread / BLOCK_SIDE; y < top + BLOCK_SIDE && y < task.extent.height; y += BLOCK_THREADS / BLOCK_SIDE) task(x, y);
}

}  // namespace fastdl::gpu

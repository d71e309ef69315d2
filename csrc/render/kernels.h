// The row kernels of one instruction set.
#pragma once

#include "render/plan.h"
// The order matters.
#include "render/lanes.h"
#include "render/colour.h"
#include "render/sampling.h"

namespace fastdl {

// Kernels work in whole vectors, so rows that they write are padded to this many pixels.
constexpr int ROW_PADDING = 32;
// `filter_across` may load this many pixels past the last one that it uses.
constexpr int READ_SLACK = 2 * ROW_PADDING;

using Word = unsigned;  // the bits of a float or an integer

// The horizontal half of a separable filter, in groups of one vector of output pixels.
struct ColumnTable {
    int groups, taps;
    bool integers;         // Pillow's arithmetic; otherwise weights and filtered rows hold floats
    int span;              // the largest offset, plus one
    const int* starts;     // [group]: its leftmost input pixel
    const int* offsets;    // [group][lane]: the lane's first tap, from the group's start
    const Word* weights;   // [group][tap][lane]
};

// Offsets and divisors for a run of elements. The period suits three channels and every vector width.
struct Scaling {
    static constexpr int PERIOD = 48;
    float offsets[PERIOD], divisors[PERIOD];
};

struct Kernels {
    const char* name;
    int lanes;  // 0 for the scalar reference, which has no resampling kernels

    // A filtered row is [group][channel][lane].
    void (*filter_across)(const Pixel* row, const ColumnTable& columns, Word* filtered);
    void (*filter_down)(const Word* const* filtered, const Word* weights, int taps, const ColumnTable& columns, Pixel* out);
    // Bilinear, under any map. The two outermost pixels all round `canvas` are the fill colour.
    void (*warp)(const View& canvas, const float* map, int x, int y, int width, Pixel* out);
    // WARP_BILINEAR or WARP_BICUBIC. The two outermost pixels all round `canvas` repeat its edge.
    void (*warp_within)(const View& canvas, const Resample& stage, int x, int y, int width, Pixel* out);

    void (*hsv)(Pixel* row, int width, const Gain* gains);
    void (*blend)(Pixel* row, const Pixel* other, int width, Mix mix);
    void (*fade)(Pixel* row, Pixel other, int width, Mix mix);
    void (*saturate)(Pixel* row, int width, Mix mix);
    void (*hue)(Pixel* row, int width, float shift);
    void (*smooth)(const Pixel* row, long long stride, int width, Pixel* out);
    void (*reverse)(const Pixel* row, int width, Pixel* out);
    long long (*sum_luma)(const Pixel* row, int width);

    // These touch exactly `width` pixels of the byte side.
    void (*store_planes)(const Pixel* row, int width, unsigned char* red, long long plane_stride);
    void (*store_triples)(const Pixel* row, int width, bool bgr, unsigned char* out);
    void (*load_triples)(const unsigned char* in, int width, bool bgr, Pixel* row);
    // Float planes whose rows are whole, aligned cache lines. Absent from the scalar reference.
    void (*stream_floats)(const Pixel* row, int width, const Output& output, float* red, long long plane_stride);
    void (*convert)(const unsigned char* levels, int count, const Scaling& scaling, int element, unsigned char* out);
};

extern const Kernels scalar_kernels, baseline_kernels, avx2_kernels, avx512_kernels;

}  // namespace fastdl

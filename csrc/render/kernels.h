// The row kernels of one instruction set.
#pragma once

#include "render/plan.h"
#include "render/reference.h"

namespace fastdl {

// Kernels work in whole vectors, so rows that they write are padded to this many pixels.
constexpr int ROW_PADDING = 32;
// `filter_across` may load this many pixels past the last one that it uses.
constexpr int READ_SLACK = 2 * ROW_PADDING;

// The horizontal half of a separable filter, in groups of one vector of output pixels.
struct ColumnTable {
    int groups, taps;
    int span;              // the largest offset, plus one
    const int* starts;     // [group]: its leftmost input pixel
    const int* offsets;    // [group][lane]: the lane's first tap, from the group's start
    const float* weights;  // [group][tap][lane]
};

struct Kernels {
    const char* name;
    int lanes;  // 0 for the scalar reference, which has no resampling kernels

    // A filtered row is [group][channel][lane].
    void (*filter_across)(const Pixel* row, const ColumnTable& columns, float* filtered);
    void (*filter_down)(const float* const* filtered, const float* weights, int taps, int groups, Pixel* out);
    // Bilinear, under any map. The two outermost pixels all round `canvas` are the fill colour.
    void (*warp)(const View& canvas, const float* map, int x, int y, int width, Pixel* out);

    void (*hsv)(Pixel* row, int width, const Gain* gains);
    void (*blend)(Pixel* row, const Pixel* other, int width, float share);

    // These touch exactly `width` pixels of the byte side.
    void (*store_planes)(const Pixel* row, int width, unsigned char* red, long long plane_stride);
    void (*store_triples)(const Pixel* row, int width, bool bgr, unsigned char* out);
    void (*load_triples)(const unsigned char* in, int width, bool bgr, Pixel* row);
};

extern const Kernels scalar_kernels, baseline_kernels, avx2_kernels, avx512_kernels;

}  // namespace fastdl

// The types and scalar operations of the reference kernels, which say what every pixel of a stage is.
// The SIMD kernels match them bit for bit. plan.h, this file, colour.h, sampling.h and levels.h include
// nothing, so that in this order they can also be the body of a GPU kernel.
// Build without floating-point contraction: a fused multiply-add rounds differently.
#pragma once

#ifndef FASTDL_PIXEL
#define FASTDL_PIXEL inline __attribute__((always_inline))
#endif

namespace fastdl {

using Pixel = unsigned;  // R | G << 8 | B << 16; the top byte means nothing

struct Rect {
    int x0, y0, x1, y1;
};

// Pixels in memory. `pixels` points at the corner of `area`, and `stride` counts pixels.
struct View {
    const Pixel* pixels;
    long long stride;
    Rect area;
};

// A resample stage, bound to the pixels that it reads.
struct Resample {
    float map[9];
    const double* exact;  // the same map, for Pillow's resizes and NEAREST
    int filter, edge;
    Pixel fill;
    Rect bounds;  // of all tiles, whether or not their pixels are needed
    const View* tiles;
    int tile_count;
};

// The colour arithmetic is written once, over "lanes": this struct, or a vector type of simd.h.
struct Scalar {
    using Float = float;
    using Packed = Pixel;
    static FASTDL_PIXEL float splat(float x) { return x; }
    static FASTDL_PIXEL float min(float a, float b) { return a < b ? a : b; }
    static FASTDL_PIXEL float max(float a, float b) { return a > b ? a : b; }
    static FASTDL_PIXEL float abs(float x) { return x < 0 ? -x : x; }
    static FASTDL_PIXEL float truncate(float x) { return float(int(x)); }
    static FASTDL_PIXEL int floor(float x) { return int(x) - (x < truncate(x)); }
    static FASTDL_PIXEL float number(Pixel p) { return float(p); }
    static FASTDL_PIXEL Pixel bits(float x) { return __builtin_bit_cast(Pixel, x); }
    static FASTDL_PIXEL float load_levels(const unsigned char* at) { return *at; }
    static FASTDL_PIXEL unsigned short low_halves(Pixel p) { return (unsigned short)p; }
    static FASTDL_PIXEL double widen(float x) { return x; }
    static FASTDL_PIXEL float narrow(double x) { return float(x); }
    static FASTDL_PIXEL float whole_part(double x) { return float(int(x)); }
    template <int C>
    static FASTDL_PIXEL float channel(Pixel p) { return float(p >> 8 * C & 255); }
    // Adding 2^23 leaves no room for a fraction, which rounds half to even as the CPU does.
    static FASTDL_PIXEL Pixel level(float x) { return Pixel(x + 8388608.f) & 255; }
    static FASTDL_PIXEL Pixel pack(float r, float g, float b) {
        return level(r) | level(g) << 8 | level(b) << 16;
    }
};

// The same for 16-bit integers.
struct ScalarShorts {
    using Short = int;
    static FASTDL_PIXEL int shorts(int x) { return x; }
    static FASTDL_PIXEL int min(int a, int b) { return a < b ? a : b; }
    static FASTDL_PIXEL int max(int a, int b) { return a > b ? a : b; }
    static FASTDL_PIXEL int abs(int x) { return max(x, -x); }
    // These three take their arguments as unsigned.
    static FASTDL_PIXEL int excess(int a, int b) { return max(a - b, 0); }
    static FASTDL_PIXEL int low_product(int a, int b) { return a * b; }
    static FASTDL_PIXEL int high_product(int a, int b) { return int(unsigned(a) * unsigned(b) >> 16); }
    static FASTDL_PIXEL int rounded_product(int a, int b) { return (a * b + (1 << 14)) >> 15; }
    // scale * a / b, rounded, through a reciprocal with 12 fractional bits.
    static FASTDL_PIXEL int ratio(int a, int b, float scale) {
        return (a * int(scale * 4096 / float(b) + 8388608.f - 8388608.f) + 2048) >> 12;
    }
};

template <class L>
FASTDL_PIXEL typename L::Float clamp(typename L::Float x, float low, float high) {
    return L::min(L::max(x, L::splat(low)), L::splat(high));
}

}  // namespace fastdl

// What every pixel of a stage is, one pixel at a time. The SIMD kernels match this bit for bit.
// No includes (plan.h goes before it), so that it can also be the body of a GPU kernel.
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
    template <int C>
    static FASTDL_PIXEL float channel(Pixel p) { return float(p >> 8 * C & 255); }
    // Adding 2^23 leaves no room for a fraction, which rounds half to even as the CPU does.
    static FASTDL_PIXEL Pixel level(float x) { return Pixel(x + 8388608.f) & 255; }
    static FASTDL_PIXEL Pixel pack(float r, float g, float b) {
        return level(r) | level(g) << 8 | level(b) << 16;
    }
};

template <class L>
FASTDL_PIXEL typename L::Float clamp(typename L::Float x, float low, float high) {
    return L::min(L::max(x, L::splat(low)), L::splat(high));
}

// Multiplies 8-bit hue, saturation and value by their gains. The hue gain is in [0, 2].
// OpenCV divides through reciprocals with 12 fractional bits; a float holds those products exactly.
template <class L>
FASTDL_PIXEL typename L::Packed scale_hsv(typename L::Packed pixel, float hue_gain,
                                          float saturation_gain, float value_gain) {
    using F = typename L::Float;
    const F r = L::template channel<0>(pixel), g = L::template channel<1>(pixel),
            b = L::template channel<2>(pixel);
    const F one = L::splat(1), top = L::splat(255);
    F value = L::max(L::max(r, g), b);
    const F spread = value - L::min(L::min(r, g), b);

    const F per_value = L::truncate(255.f * 4096 / L::max(value, one) + .5f);
    const F per_spread = L::truncate(30.f * 4096 / L::max(spread, one) + .5f);
    F saturation = L::truncate(spread * (1.f / 4096) * per_value + .5f);
    const F sextants = value == r ? g - b : value == g ? b - r + 2.f * spread : r - g + 4.f * spread;
    F hue = L::truncate(sextants * (1.f / 4096) * per_spread + 180.5f);
    hue = hue >= 180.f ? hue - 180.f : hue;

    hue = L::truncate(hue * hue_gain);
    hue = hue >= 180.f ? hue - 180.f : hue;
    saturation = L::truncate(L::min(saturation * saturation_gain, top));
    value = L::truncate(L::min(value * value_gain, top));

    const F slope = value * saturation * (1.f / (255 * 30));
    return L::pack(value - slope * clamp<L>(60.f - L::abs(hue - 90.f), 0, 30),
                   value - slope * clamp<L>(L::abs(hue - 60.f) - 30.f, 0, 30),
                   value - slope * clamp<L>(L::abs(hue - 120.f) - 30.f, 0, 30));
}

template <class L, int C>
FASTDL_PIXEL typename L::Float blend_channel(typename L::Packed a, typename L::Packed b, float share) {
    const auto other = L::template channel<C>(b);
    return L::truncate(other + (L::template channel<C>(a) - other) * share);
}

// share * a + (1 - share) * b, truncated as mixup's cast to uint8 does.
template <class L>
FASTDL_PIXEL typename L::Packed blend(typename L::Packed a, typename L::Packed b, float share) {
    return L::pack(blend_channel<L, 0>(a, b, share), blend_channel<L, 1>(a, b, share),
                   blend_channel<L, 2>(a, b, share));
}

// One row of the map, applied to the centre of an output pixel.
template <class F>
FASTDL_PIXEL F map_row(const float* row, F x, float y) {
    return row[0] * (x + .5f) + (row[1] * (y + .5f) + row[2]);
}

// The run of canvas pixels that one output pixel reads along one axis.
struct Taps {
    int filter, first, count;
    float low, high;  // the filter's extent

    // `step` is the canvas distance between output pixels; the tiles span [begin, end).
    FASTDL_PIXEL Taps(int kind, float centre, float step, int begin, int end) : filter(kind) {
        const float width = filter == AREA ? Scalar::max(Scalar::abs(step), 1) : 1;
        count = 1 - Scalar::floor(-width);
        // Far outside the tiles every tap is alike, so stop there, before an int overflows.
        low = clamp<Scalar>(centre - .5f * width, float(begin - count), float(end));
        high = low + width;
        first = Scalar::floor(low);
    }

    FASTDL_PIXEL float weight(int tap) const {
        if (filter == BILINEAR) return tap ? low - float(first) : 1 - (low - float(first));
        const float left = float(first + tap);
        return Scalar::max(Scalar::min(left + 1, high) - Scalar::max(left, low), 0) / (high - low);
    }
};

FASTDL_PIXEL int clamp_index(int i, int begin, int end) {
    return i < begin ? begin : i < end ? i : end - 1;
}

FASTDL_PIXEL Pixel canvas_pixel(const Resample& stage, int x, int y) {
    if (stage.edge == EDGE_CLAMP) {
        x = clamp_index(x, stage.bounds.x0, stage.bounds.x1);
        y = clamp_index(y, stage.bounds.y0, stage.bounds.y1);
    }
    for (int i = stage.tile_count - 1; i >= 0; --i) {
        const View& tile = stage.tiles[i];
        if (x >= tile.area.x0 && x < tile.area.x1 && y >= tile.area.y0 && y < tile.area.y1)
            return tile.pixels[(y - tile.area.y0) * tile.stride + (x - tile.area.x0)];
    }
    return stage.fill;
}

FASTDL_PIXEL Pixel resample_pixel(const Resample& stage, int x, int y) {
    const float depth = map_row(stage.map + 6, float(x), float(y));
    if (!(depth > 0)) return stage.fill;  // beyond a perspective's horizon
    const Taps across(stage.filter, map_row(stage.map, float(x), float(y)) / depth, stage.map[0],
                      stage.bounds.x0, stage.bounds.x1);
    const Taps down(stage.filter, map_row(stage.map + 3, float(x), float(y)) / depth, stage.map[4],
                    stage.bounds.y0, stage.bounds.y1);
    float r = 0, g = 0, b = 0;
    for (int j = 0; j < down.count; ++j) {
        float row_r = 0, row_g = 0, row_b = 0;
        for (int i = 0; i < across.count; ++i) {
            const Pixel p = canvas_pixel(stage, across.first + i, down.first + j);
            row_r += across.weight(i) * Scalar::channel<0>(p);
            row_g += across.weight(i) * Scalar::channel<1>(p);
            row_b += across.weight(i) * Scalar::channel<2>(p);
        }
        r += down.weight(j) * row_r;
        g += down.weight(j) * row_g;
        b += down.weight(j) * row_b;
    }
    return Scalar::pack(r, g, b);
}

}  // namespace fastdl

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

// A factor from 0 to MAX_HSV_GAIN, with 16 fractional bits.
struct Gain {
    int whole, fraction;

    FASTDL_PIXEL Gain(float factor) : whole(int(factor)), fraction(int((factor - float(whole)) * 65536)) {}

    template <class L>
    FASTDL_PIXEL typename L::Short times(typename L::Short x) const {
        return L::low_product(x, L::shorts(whole)) + L::high_product(x, L::shorts(fraction));
    }
};

// The HSV stage, in four steps. Every number fits 16 bits, which doubles a vector's lanes.
template <class L>
struct Hsv {
    using S = typename L::Short;
    struct Three {
        S a, b, c;
    };

    // From RGB to the hue in sixths of a turn times the spread, the spread, and the value.
    static FASTDL_PIXEL Three measure(Three colour) {
        const S r = colour.a, g = colour.b, b = colour.c;
        const S value = L::max(L::max(r, g), b), spread = value - L::min(L::min(r, g), b);
        return {value == r ? g - b : value == g ? b - r + spread * 2 : r - g + spread * 4, spread, value};
    }

    // To exactly OpenCV's 8-bit hue (not yet wrapped), saturation and value.
    static FASTDL_PIXEL Three divide(Three measured) {
        const S spread = measured.b, value = measured.c, one = L::shorts(1);
        return {L::ratio(measured.a, L::max(spread, one), 30), L::ratio(spread, L::max(value, one), 255), value};
    }

    // The hue gain is at most 2.
    static FASTDL_PIXEL Three scale(Three hsv, const Gain* gains) {
        const S top = L::shorts(255), turn = L::shorts(180);
        const S hue = gains[0].times<L>(hsv.a < L::shorts(0) ? hsv.a + turn : hsv.a);
        return {hue < turn ? hue : hue - turn, L::min(gains[1].times<L>(hsv.b), top), L::min(gains[2].times<L>(hsv.c), top)};
    }

    // A channel falls from the value by value * saturation / 255, over the hues from 30 to 60 away from its own.
    static FASTDL_PIXEL Three to_rgb(Three hsv) {
        const S hue = hsv.a * 16, value = hsv.c, ramp = L::shorts(30 * 16);
        const S slope = L::high_product(L::low_product(value, hsv.b), L::shorts(17545));  // 2^27 / (255 * 30)
        return {value - L::rounded_product(slope, L::min(L::excess(ramp * 2, L::abs(hue - 90 * 16)), ramp)),
                value - L::rounded_product(slope, L::min(L::excess(L::abs(hue - 60 * 16), ramp), ramp)),
                value - L::rounded_product(slope, L::min(L::excess(L::abs(hue - 120 * 16), ramp), ramp))};
    }
};

// Multiplies 8-bit hue, saturation and value by their gains.
FASTDL_PIXEL Pixel hsv_pixel(Pixel p, const Gain* gains) {
    using H = Hsv<ScalarShorts>;
    const H::Three given{int(p & 255), int(p >> 8 & 255), int(p >> 16 & 255)};
    const H::Three rgb = H::to_rgb(H::scale(H::divide(H::measure(given)), gains));
    return Pixel(rgb.a | rgb.b << 8 | rgb.c << 16);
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

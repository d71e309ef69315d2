// The row kernels that are the same loop for single pixels and for vectors.
#pragma once

#include "render/kernels.h"

namespace fastdl {
namespace {

template <class V>
FASTDL_PIXEL V load(const void* from) {
    V v;
    __builtin_memcpy(&v, from, sizeof v);
    return v;
}

template <class V>
FASTDL_PIXEL void store(void* to, V v) { __builtin_memcpy(to, &v, sizeof v); }

template <class L>
struct RowKernels {
    using P = typename L::Packed;
    static constexpr int STEP = sizeof(P) / sizeof(Pixel);

    static void blend_rows(Pixel* row, const Pixel* other, int width, Mix mix) {
        for (int x = 0; x < width; x += STEP) store(row + x, blend<L>(load<P>(row + x), load<P>(other + x), mix));
    }

    static void fade(Pixel* row, Pixel other, int width, Mix mix) {
        for (int x = 0; x < width; x += STEP) store(row + x, blend<L>(load<P>(row + x), P{} + other, mix));
    }

    static void saturate(Pixel* row, int width, Mix mix) {
        for (int x = 0; x < width; x += STEP) {
            const P p = load<P>(row + x);
            store(row + x, mix.share == 0 ? grey(p) : blend<L>(p, grey(p), mix));
        }
    }

    static void hue(Pixel* row, int width, float shift) {
        for (int x = 0; x < width; x += STEP) store(row + x, turn_hue<L>(load<P>(row + x), shift));
    }

    static void smooth(const Pixel* row, long long stride, int width, Pixel* out) {
        for (int x = 0; x < width; x += STEP)
            store(out + x, smoothed<L>([&](int dx, int dy) { return load<P>(row + dy * stride + x + dx); }));
    }

    // The compiler vectorises these two.
    static void reverse(const Pixel* __restrict row, int width, Pixel* __restrict out) {
        for (int x = 0; x < width; ++x) out[x] = row[width - 1 - x];
    }

    // A row's sum fits 32 bits.
    static long long sum_luma(const Pixel* row, int width) {
        unsigned sum = 0;
        for (int x = 0; x < width; ++x) sum += luma(row[x]);
        return sum;
    }

    // Converts STEP elements, of which the first is number `phase` in the scaling's period.
    template <int ELEMENT>
    static FASTDL_PIXEL void convert_step(const unsigned char* levels, const Scaling& scaling, int phase, unsigned char* out) {
        using F = typename L::Float;
        const F x = (L::load_levels(levels) + load<F>(scaling.offsets + phase)) / load<F>(scaling.divisors + phase);
        if (ELEMENT == FLOAT32) return store(out, x);
        store(out, L::low_halves(ELEMENT == FLOAT16 ? to_float16<L>(x) : to_bfloat16<L>(x)));
    }

    template <int ELEMENT>
    static void convert_to(const unsigned char* levels, int count, const Scaling& scaling, unsigned char* out) {
        constexpr int SIZE = ELEMENT == FLOAT32 ? 4 : 2;
        int i = 0, phase = 0;
        for (; i + STEP <= count; i += STEP, phase = phase + STEP < Scaling::PERIOD ? phase + STEP : 0)
            convert_step<ELEMENT>(levels + i, scaling, phase, out + SIZE * i);
        for (; i < count; ++i) RowKernels<Scalar>::convert_step<ELEMENT>(levels + i, scaling, phase++, out + SIZE * i);
    }

    static void convert(const unsigned char* levels, int count, const Scaling& scaling, int element, unsigned char* out) {
        (element == FLOAT32 ? convert_to<FLOAT32> : element == FLOAT16 ? convert_to<FLOAT16> : convert_to<BFLOAT16>)(levels, count, scaling, out);
    }

    static constexpr Kernels kernels(const char* name) {
        Kernels k{};
        k.name = name, k.blend = blend_rows, k.fade = fade, k.saturate = saturate, k.hue = hue;
        k.smooth = smooth, k.reverse = reverse, k.sum_luma = sum_luma, k.convert = convert;
        return k;
    }
};

}  // namespace
}  // namespace fastdl

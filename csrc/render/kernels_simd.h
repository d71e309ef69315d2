// The row kernels, written once. Each kernels_<set>.cpp compiles them with its own flags.
#pragma once

#include "render/simd.h"

namespace fastdl {
namespace {

struct Colour {
    Floats r, g, b;

    static FASTDL_PIXEL Colour of(Pixels p) {
        return {Vector::channel<0>(p), Vector::channel<1>(p), Vector::channel<2>(p)};
    }
    FASTDL_PIXEL Colour operator*(Floats w) const { return {r * w, g * w, b * w}; }
    FASTDL_PIXEL Colour operator+(const Colour& c) const { return {r + c.r, g + c.g, b + c.b}; }
    FASTDL_PIXEL Colour operator-(const Colour& c) const { return {r - c.r, g - c.g, b - c.b}; }
    FASTDL_PIXEL Colour clipped() const { return {clamp<Vector>(r, 0, 255), clamp<Vector>(g, 0, 255), clamp<Vector>(b, 0, 255)}; }
    FASTDL_PIXEL Colour truncated() const { return {Vector::truncate(r), Vector::truncate(g), Vector::truncate(b)}; }
    FASTDL_PIXEL Pixels packed() const { return Vector::pack(r, g, b); }
    FASTDL_PIXEL Colour between_passes() const { return *this; }
};

// The same in Pillow's fixed point. Negative weights wrap around.
struct Levels {
    Pixels r, g, b;

    static FASTDL_PIXEL Levels of(Pixels p) {
        return {Pixels(Vector::byte<0>(p)), Pixels(Vector::byte<1>(p)), Pixels(Vector::byte<2>(p))};
    }
    FASTDL_PIXEL Levels operator*(Pixels w) const { return {r * w, g * w, b * w}; }
    FASTDL_PIXEL Levels operator+(const Levels& c) const { return {r + c.r, g + c.g, b + c.b}; }
    FASTDL_PIXEL Levels between_passes() const {
        return {Pixels(PillowTaps::level(Ints(r))), Pixels(PillowTaps::level(Ints(g))), Pixels(PillowTaps::level(Ints(b)))};
    }
    FASTDL_PIXEL Pixels packed() const {
        const Levels whole = between_passes();
        return whole.r | whole.g << 8 | whole.b << 16;
    }
};

// The ways to fetch a group's pixels. Each calls use(tap, pixels) for the taps in order.
// TAPS is 0 where the count is known only at run time.
template <int TAPS>
struct Loading {
    static constexpr int taps = TAPS;

    template <class Use>
    static FASTDL_PIXEL void each_tap(const Pixel* from, const int* offsets, int count, Use use) {
        Pixels picked[4];
        int tap = 0;
        for (; count - tap > 2; tap += 4) {
            pick_fours(from + tap, offsets, picked);
            use(tap, picked[0]), use(tap + 1, picked[1]), use(tap + 2, picked[2]);
            if (count - tap > 3) use(tap + 3, picked[3]);
        }
        if (tap >= count) return;
        pick_pairs(from + tap, offsets, picked[0], picked[1]);
        use(tap, picked[0]);
        if (count - tap > 1) use(tap + 1, picked[1]);
    }
};

#if FASTDL_LANES == 16
template <int VECTORS, int TAPS>
struct Permuting {
    static constexpr int taps = TAPS;

    template <class Use>
    static FASTDL_PIXEL void each_tap(const Pixel* from, const int* offsets, int count, Use use) {
        for (int tap = 0; tap < count; ++tap) use(tap, pick<VECTORS>(from + tap, offsets));
    }
};
#endif

// C is Colour or Levels.
template <class C, class Fetch>
void filter_groups(const Pixel* row, const ColumnTable columns, Word* filtered) {
    using V = decltype(C::r);
    const int taps = Fetch::taps ? Fetch::taps : columns.taps;
    const Word* weights = columns.weights;
    for (int group = 0; group < columns.groups; ++group, weights += taps * LANES, filtered += 3 * LANES) {
        C sum{};
        const auto add = [&](int tap, Pixels pixels) __attribute__((always_inline)) {
            const C term = C::of(pixels) * load<V>(weights + tap * LANES);
            sum = Fetch::taps && !tap ? term : sum + term;
        };
        Fetch::each_tap(row + columns.starts[group], columns.offsets + group * LANES, taps, add);
        sum = sum.between_passes();
        store(filtered, sum.r), store(filtered + LANES, sum.g), store(filtered + 2 * LANES, sum.b);
    }
}

// With AVX2, permutes across a vector are slower than loads, on AMD's CPUs at least.
template <class C>
void filter_as(const Pixel* row, const ColumnTable& columns, Word* filtered) {
    auto filter = filter_groups<C, Loading<0>>;
#if FASTDL_LANES == 16
    if (columns.span <= 4 * LANES) filter = filter_groups<C, Permuting<4, 0>>;
    if (columns.span <= 2 * LANES) {
        filter = filter_groups<C, Permuting<2, 0>>;
        if (columns.taps == 2) filter = filter_groups<C, Permuting<2, 2>>;
        if (columns.taps == 4) filter = filter_groups<C, Permuting<2, 4>>;
    }
#else
    if (columns.taps == 2) filter = filter_groups<C, Loading<2>>;
    if (columns.taps == 3) filter = filter_groups<C, Loading<3>>;
    if (columns.taps == 4) filter = filter_groups<C, Loading<4>>;
#endif
    filter(row, columns, filtered);
}

void filter_across(const Pixel* row, const ColumnTable& columns, Word* filtered) {
    (columns.integers ? filter_as<Levels> : filter_as<Colour>)(row, columns, filtered);
}

template <class C, int TAPS>
void sum_rows(const Word* const* __restrict filtered, const Word* __restrict weights, int taps, int groups,
              Pixel* __restrict out) {
    using V = decltype(C::r);
    for (int group = 0; group < groups; ++group) {
        const auto term = [&](int tap) __attribute__((always_inline)) {
            const Word* at = filtered[tap] + group * 3 * LANES;
            return C{load<V>(at), load<V>(at + LANES), load<V>(at + 2 * LANES)} * V(Pixels{} + weights[tap]);
        };
        C sum = term(0);
        for (int tap = 1; tap < (TAPS ? TAPS : taps); ++tap) sum = sum + term(tap);
        store(out + group * LANES, sum.packed());
    }
}

void filter_down(const Word* const* filtered, const Word* weights, int taps, const ColumnTable& columns, Pixel* out) {
    const auto sum = columns.integers ? (taps == 4 ? sum_rows<Levels, 4> : sum_rows<Levels, 0>)
                                      : (taps == 2 ? sum_rows<Colour, 2> : sum_rows<Colour, 0>);
    sum(filtered, weights, taps, columns.groups, out);
}

FASTDL_PIXEL Floats lane_numbers() {
    Floats numbers;
    for (int i = 0; i < LANES; ++i) numbers[i] = float(i);
    return numbers;
}

// Addresses for a run of pixels are computed before any is loaded, so that the loads overlap.
template <bool PERSPECTIVE>
void warp_runs(const View canvas, const float* __restrict map, int x0, int y, int width, Pixel* __restrict out) {
    constexpr int RUN = 128;
    const Rect area = canvas.area;
    const Floats lane = lane_numbers();

    for (int begin = 0; begin < width; begin += RUN) {
        const int count = width - begin < RUN ? width - begin : RUN;
        alignas(64) int offsets[RUN];
        alignas(64) float across[RUN], down[RUN];
        for (int i = 0; i < count; i += LANES) {
            const Floats x = lane + float(x0 + begin + i);
            Floats u = map_row(map, x, float(y)), v = map_row(map + 3, x, float(y));
            if (PERSPECTIVE) {
                const Floats depth = map_row(map + 6, x, float(y));
                u = depth > 0.f ? u / depth : Vector::splat(float(area.x0));
                v = v / depth;
            }
            u = clamp<Vector>(u - .5f, float(area.x0), float(area.x1 - 2));
            v = clamp<Vector>(v - .5f, float(area.y0), float(area.y1 - 2));
            const Floats left = Vector::floor(u), top = Vector::floor(v);
            store(offsets + i, (to_ints(top) - area.y0) * int(canvas.stride) + (to_ints(left) - area.x0));
            store(across + i, u - left);
            store(down + i, v - top);
        }
        for (int i = 0; i < count; i += LANES) {
            const Floats right_share = load<Floats>(across + i), lower_share = load<Floats>(down + i);
            const auto row = [&](const Pixel* from) __attribute__((always_inline)) {
                Pixels left, right;
                pick_pairs(from, offsets + i, left, right);
                return Colour::of(left) * (1.f - right_share) + Colour::of(right) * right_share;
            };
            const Colour sum =
                row(canvas.pixels) * (1.f - lower_share) + row(canvas.pixels + canvas.stride) * lower_share;
            store(out + begin + i, sum.packed());
        }
    }
}

void warp(const View& canvas, const float* map, int x, int y, int width, Pixel* out) {
    const bool affine = map[6] == 0 && map[7] == 0 && map[8] == 1;
    (affine ? warp_runs<false> : warp_runs<true>)(canvas, map, x, y, width, out);
}

template <int TAPS>
void warp_taps(const View canvas, const Resample stage, int x0, int y, int width, Pixel* __restrict out) {
    constexpr int BEFORE = TAPS / 2 - 1;
    const Rect area = canvas.area;
    for (int i = 0; i < width; i += LANES) {
        const Floats x = lane_numbers() + float(x0 + i);
        const Floats centre_u = map_row(stage.map, x, float(y)), centre_v = map_row(stage.map + 3, x, float(y));
        const Floats u = clamp<Vector>(centre_u - .5f, float(area.x0 + 1), float(area.x1) - 2.25f);
        const Floats v = clamp<Vector>(centre_v - .5f, float(area.y0 + 1), float(area.y1) - 2.25f);
        const Floats left = Vector::floor(u), top = Vector::floor(v);
        alignas(64) int offsets[LANES];
        store(offsets, (to_ints(top) - area.y0 - BEFORE) * int(canvas.stride) + (to_ints(left) - area.x0 - BEFORE));
        asm("" : "+m"(offsets));  // loading them back is faster than taking them out of the vector
        Colour rows[TAPS], levels[TAPS];
        for (int j = 0; j < TAPS; ++j) {
            for (int pair = 0; pair < TAPS; pair += 2) {
                Pixels first, second;
                pick_pairs(canvas.pixels + j * canvas.stride + pair, offsets, first, second);
                levels[pair] = Colour::of(first), levels[pair + 1] = Colour::of(second);
            }
            rows[j] = interpolate<TAPS>(levels, u - left);
        }
        const Pixels colour = interpolate<TAPS>(rows, v - top).clipped().truncated().packed();
        store(out + i, within(stage.bounds, centre_u, centre_v) ? colour : Pixels{} + stage.fill);
    }
}

void warp_within(const View& canvas, const Resample& stage, int x, int y, int width, Pixel* out) {
    (stage.filter == WARP_BILINEAR ? warp_taps<2> : warp_taps<4>)(canvas, stage, x, y, width, out);
}

using VectorHsv = Hsv<VectorShorts>;

FASTDL_PIXEL VectorHsv::Three load_channels(const Pixel* at) {
    const Pixels p = load<Pixels>(at), q = load<Pixels>(at + LANES);
    const Shorts red_green = VectorShorts::join(p, q);
    return {red_green & 255, Shorts(UnsignedShorts(red_green) >> 8), Shorts((p >> 16 | (q & 0xffff0000)) & 0x00ff00ff)};
}

FASTDL_PIXEL void store_channels(Pixel* at, VectorHsv::Three rgb) {
    const Pixels red_green = Pixels(UnsignedShorts(rgb.a) | UnsignedShorts(rgb.b) << 8);
    store(at, VectorShorts::join(red_green, Pixels(rgb.c)));
    store(at + LANES, red_green >> 16 | (Pixels(rgb.c) & 0xffff0000));
}

// Each step passes over a run of pixels: all four on one vector would be a chain too long to overlap with the next.
void hsv_row(Pixel* __restrict row, int width, const Gain* __restrict gains) {
    constexpr int STEP = 2 * LANES, RUN = 32;
    VectorHsv::Three run[RUN];
    for (; width > 0; width -= RUN * STEP, row += RUN * STEP) {
        const int count = width < RUN * STEP ? (width + STEP - 1) / STEP : RUN;
        for (int i = 0; i < count; ++i) run[i] = VectorHsv::measure(load_channels(row + i * STEP));
        for (int i = 0; i < count; ++i) run[i] = VectorHsv::divide(run[i]);
        for (int i = 0; i < count; ++i) run[i] = VectorHsv::scale(run[i], gains);
        for (int i = 0; i < count; ++i) store_channels(row + i * STEP, VectorHsv::to_rgb(run[i]));
    }
}

void store_planes(const Pixel* row, int width, unsigned char* red, long long plane_stride) {
    constexpr int BLOCK = 4 * LANES;
    if (width < BLOCK) return scalar_kernels.store_planes(row, width, red, plane_stride);
    for (int x = 0; x < width; x += BLOCK) {
        if (x > width - BLOCK) x = width - BLOCK;  // the last block overlaps the one before
        const Bytes r = plane<0>(row + x), g = plane<1>(row + x), b = plane<2>(row + x);
        store(red + x, r);
        store(red + plane_stride + x, g);
        store(red + 2 * plane_stride + x, b);
    }
}

template <int C>
FASTDL_PIXEL void stream_plane(const Pixel* row, int width, const Output& output, float* out) {
    const float offset = output.offsets[C], divisor = output.divisors[C];
    for (int x = 0; x < width; x += LANES) {
        const Floats level = Vector::channel<C>(load<Pixels>(row + x)) + offset;
        stream(out + x, divisor == 1 ? level : level / divisor);
    }
}

void stream_floats(const Pixel* row, int width, const Output& output, float* red, long long plane_stride) {
    stream_plane<0>(row, width, output, red);
    stream_plane<1>(row, width, output, red + plane_stride);
    stream_plane<2>(row, width, output, red + 2 * plane_stride);
}

// Both directions move more bytes than they use, so they leave a row's end to the scalar code.
void store_triples(const Pixel* row, int width, bool bgr, unsigned char* out) {
    int x = 0;
#if FASTDL_LANES > 4
    const __m128i order = bgr ? _mm_setr_epi8(2, 1, 0, 6, 5, 4, 10, 9, 8, 14, 13, 12, 0, 0, 0, 0)
                              : _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
    for (; x + 6 <= width; x += 4) store(out + 3 * x, _mm_shuffle_epi8(load<__m128i>(row + x), order));
#endif
    for (; x + 1 < width; ++x) store(out + 3 * x, bgr ? __builtin_bswap32(row[x]) >> 8 : row[x]);
    scalar_kernels.store_triples(row + x, width - x, bgr, out + 3 * x);
}

void load_triples(const unsigned char* in, int width, bool bgr, Pixel* row) {
    int x = 0;
#if FASTDL_LANES > 4
    const __m128i order = bgr ? _mm_setr_epi8(2, 1, 0, 0, 5, 4, 3, 0, 8, 7, 6, 0, 11, 10, 9, 0)
                              : _mm_setr_epi8(0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0);
    for (; x + 6 <= width; x += 4) store(row + x, _mm_shuffle_epi8(load<__m128i>(in + 3 * x), order));
#endif
    for (; x + 1 < width; ++x) row[x] = bgr ? __builtin_bswap32(load<Pixel>(in + 3 * x)) >> 8 : load<Pixel>(in + 3 * x);
    scalar_kernels.load_triples(in + 3 * x, width - x, bgr, row + x);
}

constexpr Kernels simd_kernels(const char* name) {
    Kernels k = RowKernels<Vector>::kernels(name);
    k.lanes = LANES, k.filter_across = filter_across, k.filter_down = filter_down, k.warp = warp, k.warp_within = warp_within;
    k.stream_floats = stream_floats;
    k.hsv = hsv_row, k.store_planes = store_planes, k.store_triples = store_triples, k.load_triples = load_triples;
    return k;
}

}  // namespace
}  // namespace fastdl

// The vector type of whichever instruction set this file is being compiled for.
// It has internal linkage: the linker must never hand AVX code to a baseline caller.
#pragma once

#if defined(__SSE2__)
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC 12 warns about its own header
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#include "render/kernels_lanes.h"

namespace fastdl {
namespace {

#if defined(__AVX512BW__)
#define FASTDL_LANES 16
#define FASTDL_X86(name) _mm512_##name
using Native = __m512i;
#elif defined(__AVX2__)
#define FASTDL_LANES 8
#define FASTDL_X86(name) _mm256_##name
using Native = __m256i;
#elif defined(__SSE2__) && !defined(FASTDL_PORTABLE)
#define FASTDL_LANES 4
#define FASTDL_X86(name) _mm_##name
using Native = __m128i;
#else
#define FASTDL_LANES 4
#endif

constexpr int LANES = FASTDL_LANES;
using Floats = float __attribute__((vector_size(4 * LANES)));
using Ints = int __attribute__((vector_size(4 * LANES)));
using Pixels = Pixel __attribute__((vector_size(4 * LANES)));
using Shorts = short __attribute__((vector_size(4 * LANES)));
using UnsignedShorts = unsigned short __attribute__((vector_size(4 * LANES)));
using Bytes = unsigned char __attribute__((vector_size(4 * LANES)));

using Halves = unsigned short __attribute__((vector_size(2 * LANES)));
using Doubles = double __attribute__((vector_size(8 * LANES)));

FASTDL_PIXEL Floats to_floats(Ints v) { return __builtin_convertvector(v, Floats); }
FASTDL_PIXEL Ints to_ints(Floats v) { return __builtin_convertvector(v, Ints); }

// A store to an aligned place that does not first read the line into the cache.
FASTDL_PIXEL void stream(float* to, Floats v) {
#ifdef FASTDL_X86
    FASTDL_X86(stream_ps)(to, v);
#else
    store(to, v);
#endif
}

// The counterpart of Scalar in lanes.h.
struct Vector {
    using Float = Floats;
    using Packed = Pixels;

    static FASTDL_PIXEL Floats splat(float x) { return x - Floats{}; }
    static FASTDL_PIXEL Floats abs(Floats x) { return Floats(Ints(x) & 0x7fffffff); }
#ifdef FASTDL_X86
    static FASTDL_PIXEL Floats min(Floats a, Floats b) { return FASTDL_X86(min_ps)(a, b); }
    static FASTDL_PIXEL Floats max(Floats a, Floats b) { return FASTDL_X86(max_ps)(a, b); }
    static FASTDL_PIXEL Pixels nearest(Floats x) { return Pixels(FASTDL_X86(cvtps_epi32)(x)); }
#else
    static FASTDL_PIXEL Floats min(Floats a, Floats b) { return a < b ? a : b; }
    static FASTDL_PIXEL Floats max(Floats a, Floats b) { return a > b ? a : b; }
    static FASTDL_PIXEL Pixels nearest(Floats x) { return Pixels(x + 8388608.f) & 0x7fffff; }
#endif

    static FASTDL_PIXEL Floats truncate(Floats x) {
#if FASTDL_LANES == 16
        return _mm512_roundscale_ps(x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
#elif FASTDL_LANES == 8
        return _mm256_round_ps(x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
#else
        return to_floats(to_ints(x));
#endif
    }

    static FASTDL_PIXEL Floats floor(Floats x) {
#if FASTDL_LANES == 16
        return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
#elif FASTDL_LANES == 8
        return _mm256_floor_ps(x);
#else
        const Floats whole = truncate(x);
        return whole + to_floats(x < whole);  // true is -1
#endif
    }

    static FASTDL_PIXEL Floats number(Pixels p) { return to_floats(Ints(p)); }
    static FASTDL_PIXEL Pixels bits(Floats x) { return Pixels(x); }
    static FASTDL_PIXEL Halves low_halves(Pixels p) { return __builtin_convertvector(p, Halves); }
    static FASTDL_PIXEL Doubles widen(Floats x) { return __builtin_convertvector(x, Doubles); }
    static FASTDL_PIXEL Floats narrow(const Doubles& x) { return __builtin_convertvector(x, Floats); }
    static FASTDL_PIXEL Floats whole_part(const Doubles& x) { return to_floats(__builtin_convertvector(x, Ints)); }

    static FASTDL_PIXEL Floats load_levels(const unsigned char* at) {
#if FASTDL_LANES == 16
        return to_floats(Ints(_mm512_cvtepu8_epi32(load<__m128i>(at))));
#elif FASTDL_LANES == 8
        return to_floats(Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<long long>(at)))));
#else
        return to_floats(Ints{at[0], at[1], at[2], at[3]});
#endif
    }

    template <int C>
    static FASTDL_PIXEL Ints byte(Pixels p) {
#if FASTDL_LANES > 4
        // One shuffle instead of a shift and a mask; an index with its top bit set gives zero.
        if (C > 0) {
            Pixels index;
            for (int i = 0; i < LANES; ++i) index[i] = 0x80808000u + i % 4 * 4 + C;
            return Ints(FASTDL_X86(shuffle_epi8)(Native(p), Native(index)));
        }
#endif
        return Ints(p >> 8 * C & 255);
    }

    template <int C>
    static FASTDL_PIXEL Floats channel(Pixels p) { return to_floats(byte<C>(p)); }

    static FASTDL_PIXEL Pixels pack(Floats r, Floats g, Floats b) {
        return nearest(r) | nearest(g) << 8 | nearest(b) << 16;
    }
};

// The counterpart of ScalarShorts. Each 32-bit lane holds two numbers, so no value crosses lanes.
struct VectorShorts {
    using Short = Shorts;

    static FASTDL_PIXEL Ints lower(Shorts x) { return Ints(Pixels(x) << 16) >> 16; }
    static FASTDL_PIXEL Ints upper(Shorts x) { return Ints(x) >> 16; }
    static FASTDL_PIXEL Shorts join(Pixels low, Pixels high) { return Shorts((low & 0xffff) | high << 16); }

    static FASTDL_PIXEL Shorts shorts(int x) { return Shorts{} + short(x); }
    static FASTDL_PIXEL Shorts min(Shorts a, Shorts b) { return a < b ? a : b; }
    static FASTDL_PIXEL Shorts max(Shorts a, Shorts b) { return a > b ? a : b; }
    static FASTDL_PIXEL Shorts abs(Shorts x) { return x < 0 ? -x : x; }
    static FASTDL_PIXEL Shorts low_product(Shorts a, Shorts b) { return Shorts(UnsignedShorts(a) * UnsignedShorts(b)); }
#ifdef FASTDL_X86
    static FASTDL_PIXEL Shorts excess(Shorts a, Shorts b) { return Shorts(FASTDL_X86(subs_epu16)(Native(a), Native(b))); }
    static FASTDL_PIXEL Shorts high_product(Shorts a, Shorts b) { return Shorts(FASTDL_X86(mulhi_epu16)(Native(a), Native(b))); }
#else
    static FASTDL_PIXEL Shorts excess(Shorts a, Shorts b) { return max(a, b) - b; }
    static FASTDL_PIXEL Shorts high_product(Shorts a, Shorts b) {
        const Pixels p = Pixels(a), q = Pixels(b);
        return join((p & 0xffff) * (q & 0xffff) >> 16, (p >> 16) * (q >> 16) >> 16);
    }
#endif

    // For a >= 0 and b in [0, 2^14).
    static FASTDL_PIXEL Shorts rounded_product(Shorts a, Shorts b) {
#if FASTDL_LANES > 4
        return Shorts(FASTDL_X86(mulhrs_epi16)(Native(a), Native(b)));
#else
        return (high_product(a, low_product(b, shorts(4))) + 1) >> 1;
#endif
    }

    static FASTDL_PIXEL Shorts ratio(Shorts a, Shorts b, float scale) {
        const auto part = [scale](Ints top, Pixels bottom) __attribute__((always_inline)) {
            return Pixels(top * Ints(Vector::nearest(scale * 4096 / to_floats(Ints(bottom)))) + 2048);
        };
        const Pixels low = part(lower(a), Pixels(b) & 0xffff), high = part(upper(a), Pixels(b) >> 16);
        return Shorts((low >> 12 & 0xffff) | (high << 4 & 0xffff0000));
    }
};

#if FASTDL_LANES == 16
// from[offsets[lane]], for offsets below VECTORS * LANES. Permuting loaded vectors is several times faster than a gather.
template <int VECTORS>
FASTDL_PIXEL Pixels pick(const Pixel* from, const int* offsets) {
    const Ints index = load<Ints>(offsets);
    if constexpr (VECTORS == 4) return index < 2 * LANES ? pick<2>(from, offsets) : pick<2>(from + 2 * LANES, offsets);
    return Pixels(_mm512_permutex2var_epi32(load<Native>(from), Native(index), load<Native>(from + LANES)));
}
#endif

// from[offsets[lane]] and the pixel to its right, with one 64-bit load for each pair.
FASTDL_PIXEL void pick_pairs(const Pixel* from, const int* offsets, Pixels& left, Pixels& right) {
    using Pairs = unsigned long long __attribute__((vector_size(4 * LANES)));
    Pairs a, b;
    for (int i = 0; i < LANES / 2; ++i) {
        // In the order that a shuffle within each 128 bits puts right.
        a[i] = load<unsigned long long>(from + offsets[i / 2 * 4 + i % 2]);
        b[i] = load<unsigned long long>(from + offsets[i / 2 * 4 + i % 2 + 2]);
    }
#ifdef FASTDL_X86
    left = Pixels(FASTDL_X86(shuffle_ps)(Floats(a), Floats(b), 0x88));
    right = Pixels(FASTDL_X86(shuffle_ps)(Floats(a), Floats(b), 0xdd));
#else
    const Pixels p = Pixels(a), q = Pixels(b);
    left = Pixels{p[0], p[2], q[0], q[2]};
    right = Pixels{p[1], p[3], q[1], q[3]};
#endif
}

// from[offsets[lane] + i] for i from 0 to 3, with one 128-bit load for each lane.
FASTDL_PIXEL void pick_fours(const Pixel* from, const int* offsets, Pixels* picked) {
#ifdef FASTDL_X86
    const auto every_fourth = [&](int lane) __attribute__((always_inline)) {
        const auto part = [&](int i) __attribute__((always_inline)) { return load<__m128i>(from + offsets[lane + 4 * i]); };
#if FASTDL_LANES == 16
        return _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_set_m128i(part(1), part(0))), _mm256_set_m128i(part(3), part(2)), 1);
#elif FASTDL_LANES == 8
        return _mm256_set_m128i(part(1), part(0));
#else
        return part(0);
#endif
    };
    // A transposition within each 128 bits.
    const Native a = every_fourth(0), b = every_fourth(1), c = every_fourth(2), d = every_fourth(3);
    const Native ab[] = {FASTDL_X86(unpacklo_epi32)(a, b), FASTDL_X86(unpackhi_epi32)(a, b)};
    const Native cd[] = {FASTDL_X86(unpacklo_epi32)(c, d), FASTDL_X86(unpackhi_epi32)(c, d)};
    for (int i = 0; i < 2; ++i) {
        picked[2 * i] = Pixels(FASTDL_X86(unpacklo_epi64)(ab[i], cd[i]));
        picked[2 * i + 1] = Pixels(FASTDL_X86(unpackhi_epi64)(ab[i], cd[i]));
    }
#else
    for (int i = 0; i < 4; ++i) picked[i] = Pixels{from[offsets[0] + i], from[offsets[1] + i], from[offsets[2] + i], from[offsets[3] + i]};
#endif
}

// Channel C of 4 * LANES pixels.
template <int C>
FASTDL_PIXEL Bytes plane(const Pixel* row) {
#ifdef FASTDL_X86
    const auto part = [row](int i) { return Native(Vector::byte<C>(load<Pixels>(row + i * LANES))); };
    const Native packed = FASTDL_X86(packus_epi16)(FASTDL_X86(packs_epi32)(part(0), part(1)),
                                                   FASTDL_X86(packs_epi32)(part(2), part(3)));
    // Packing works within each 128 bits, so wider vectors come out interleaved.
#if FASTDL_LANES == 16
    return Bytes(_mm512_permutexvar_epi32(Native(Ints{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}), packed));
#elif FASTDL_LANES == 8
    return Bytes(_mm256_permutevar8x32_epi32(packed, Native(Ints{0, 4, 1, 5, 2, 6, 3, 7})));
#else
    return Bytes(packed);
#endif
#else
    Bytes bytes;
    for (int i = 0; i < 4 * LANES; ++i) bytes[i] = (unsigned char)(row[i] >> 8 * C);
    return bytes;
#endif
}

}  // namespace
}  // namespace fastdl

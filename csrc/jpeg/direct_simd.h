// The direct decoder's kernels, for whichever x86 instruction set this file is being compiled for.
// Their arithmetic is libjpeg's default: the accurate integer DCT, triangular upsampling and 16-bit colour constants.
#pragma once

#include <cstring>
#include <utility>

#include "jpeg/direct_kernels.h"
#include "render/simd.h"

namespace fastdl {
namespace {

// One symbol. True once the lane has reached its goal.
FASTDL_PIXEL bool read_symbol(RowLanes& lanes, int lane, const uint8_t* bare, size_t& position, size_t& progress) {
    using Entries = SymbolEntries;
    const Entries& entries = lanes.entries;
    uint64_t window;
    std::memcpy(&window, bare + position / 8, sizeof window);
    window = __builtin_bswap64(window) << position % 8;
    size_t entry = lanes.steps[progress].table + (window >> (64 - Entries::SHORT_WINDOW));
    ptrdiff_t minus_bits = entries.minus_bits[entry];
    if (__builtin_expect(!minus_bits, 0)) {
        const size_t table = entry >> Entries::SHORT_WINDOW;
        entry = Entries::LONG_START + table * Entries::LONG_ENTRIES +
                ((window >> (64 - Entries::LONG_WINDOW)) - entries.first_long[table]) % Entries::LONG_ENTRIES;
        minus_bits = entries.minus_bits[entry];
    }
    position -= minus_bits;
    progress = (progress + entries.advance[entry]) | entries.finish[entry];
    lanes.coefficients[lane][lanes.steps[progress].place] = int16_t((window >> (minus_bits & 63)) + entries.offset[entry]);
    return __builtin_expect(progress >= lanes.goal[lane], 0);
}

// Spelled out for each lane, so that its state stays in registers.
template <int... LANE>
int read_lanes(RowLanes& lanes, const uint8_t* bare, std::integer_sequence<int, LANE...>) {
    size_t position[] = {lanes.position[LANE]...}, progress[] = {lanes.progress[LANE]...};
    int last;
    while (!((last = LANE, read_symbol(lanes, LANE, bare, position[LANE], progress[LANE])) || ...)) {}
    ((lanes.position[LANE] = position[LANE], lanes.progress[LANE] = progress[LANE]), ...);
    return last;
}

template <int MOST = ROW_LANES>
int read_symbols(RowLanes& lanes, int count, const uint8_t* bare) {
    if constexpr (MOST > 1)
        if (count < MOST) return read_symbols<MOST - 1>(lanes, count, bare);
    return read_lanes(lanes, bare, std::make_integer_sequence<int, MOST>());
}

// Each 128 bits of a vector hold a row of one block.
constexpr int BLOCKS = sizeof(Native) / 16;

FASTDL_PIXEL Shorts load(const void* from) {
    Shorts value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

// Two vectors interleaved, for weighted sums in 32 bits.
struct Pairs {
    Native halves[2];

    FASTDL_PIXEL Pairs(Shorts a, Shorts b)
        : halves{FASTDL_X86(unpacklo_epi16)(Native(a), Native(b)), FASTDL_X86(unpackhi_epi16)(Native(a), Native(b))} {}
    // Unsigned, since wild values may wrap.
    FASTDL_PIXEL Pixels sum(int half, int first, int second) const {
        return Pixels(FASTDL_X86(madd_epi16)(halves[half], FASTDL_X86(set1_epi32)(second * 65536 + (first & 0xffff))));
    }
};

FASTDL_PIXEL Shorts narrowed(Pixels low, Pixels high, int shift) {
    return Shorts(FASTDL_X86(packs_epi32)(Native(Ints(low) >> shift), Native(Ints(high) >> shift)));
}

// From 8 coefficients to SIZE samples, divided by 2^DOWN, plus BIAS. The weights have 13 fractional bits.
template <int SIZE, int DOWN, int BIAS>
FASTDL_PIXEL void transform(Shorts* x) {
    constexpr int SHIFT = 13 + DOWN + (SIZE == 4 ? 1 : SIZE == 2 ? 2 : 0);
    constexpr unsigned ROUNDING = (2u * BIAS + 1) << (SHIFT - 1);
    const Pairs x04(x[0], x[4]), x26(x[2], x[6]), x13(x[1], x[3]), x57(x[5], x[7]);
    Pixels out[2][8];
    for (int h = 0; h < 2; ++h) {
        const auto butterfly = [&](int i, Pixels even, int w1, int w3, int w5, int w7) __attribute__((always_inline)) {
            const Pixels odd = x13.sum(h, w1, w3) + x57.sum(h, w5, w7);
            out[h][i] = even + odd, out[h][SIZE - 1 - i] = even - odd;
        };
        if constexpr (SIZE == 8) {
            const Pixels a = x04.sum(h, 8192, 8192) + ROUNDING, b = x26.sum(h, 10703, 4433);
            const Pixels c = x04.sum(h, 8192, -8192) + ROUNDING, d = x26.sum(h, 4433, -10704);
            butterfly(0, a + b, 11363, 9633, 6437, 2260);
            butterfly(1, c + d, 9633, -2259, -11362, -6436);
            butterfly(2, c - d, 6437, -11362, 2261, 9633);
            butterfly(3, a - b, 2260, -6436, 9633, -11363);
        } else if constexpr (SIZE == 4) {
            const Pixels a = x04.sum(h, 16384, 0) + ROUNDING, b = x26.sum(h, 15137, -6270);
            butterfly(0, a + b, 20995, 7373, -4926, -4176);
            butterfly(1, a - b, 8697, -17799, 11893, -1730);
        } else if constexpr (SIZE == 2) {
            butterfly(0, ROUNDING - x04.sum(h, -32768, 0), 29692, -10426, 6967, -5906);
        } else {
            out[h][0] = x04.sum(h, 8192, 0) + ROUNDING;
        }
    }
    for (int i = 0; i < 8; ++i) x[i] = i < SIZE ? narrowed(out[0][i], out[1][i], SHIFT) : Shorts{};
}

FASTDL_PIXEL void transpose(Shorts* x) {
    Native a[8], b[8];
    for (int i = 0; i < 8; i += 2) {
        const Pairs rows(x[i], x[i + 1]);
        a[i] = rows.halves[0], a[i + 1] = rows.halves[1];
    }
    for (int i = 0; i < 4; ++i) {
        const int from = i / 2 * 4 + i % 2;
        b[2 * i] = FASTDL_X86(unpacklo_epi32)(a[from], a[from + 2]), b[2 * i + 1] = FASTDL_X86(unpackhi_epi32)(a[from], a[from + 2]);
    }
    for (int i = 0; i < 4; ++i)
        x[2 * i] = Shorts(FASTDL_X86(unpacklo_epi64)(b[i], b[i + 4])), x[2 * i + 1] = Shorts(FASTDL_X86(unpackhi_epi64)(b[i], b[i + 4]));
}

using Words = uint64_t __attribute__((vector_size(sizeof(Native))));

// Clips two rows of samples to bytes, and stores the first SIZE of each block.
template <int SIZE>
FASTDL_PIXEL void store_rows(Shorts upper, Shorts lower, uint8_t* out, size_t stride) {
    const Words mixed = Words(FASTDL_X86(packus_epi16)(Native(upper), Native(lower)));
    if constexpr (SIZE == 8) {
#if FASTDL_LANES == 16
        const Native rows = _mm512_permutexvar_epi64(Native(Words{0, 2, 4, 6, 1, 3, 5, 7}), Native(mixed));
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm512_castsi512_si256(rows));
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + stride), _mm512_extracti64x4_epi64(rows, 1));
#else
        _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(out + stride), reinterpret_cast<__m128i*>(out),
                             _mm256_permute4x64_epi64(Native(mixed), 0xd8));
#endif
    } else {
        for (int i = 0; i < 2 * BLOCKS; ++i) {
            const uint64_t samples = mixed[i];
            if (i % 2 < SIZE) std::memcpy(out + i % 2 * stride + i / 2 * SIZE, &samples, SIZE);
        }
    }
}

// libjpeg's versions wrap or saturate in different ways once a sample is more than RANGE from grey, or a value
// between the passes more than 32 times that. A full-size transform cannot have the second without the first.
template <int SIZE>
bool inverse_dct(int16_t* coefficients, int blocks, const int16_t* quantization, uint8_t* out, size_t stride) {
    constexpr unsigned short RANGE = 512, BETWEEN = 32 * RANGE, TO_LEVELS = RANGE - 128;
    UnsignedShorts wild{};
    for (int block = 0; block < blocks; block += BLOCKS, out += BLOCKS * SIZE) {
        int16_t* const rows = coefficients + block / QUAD * QUAD_SIZE + block % QUAD * 8;
        Shorts x[8];
        for (int i = 0; i < 8; ++i) {
            x[i] = Shorts(UnsignedShorts(load(rows + i * QUAD_ROW)) * UnsignedShorts(load(quantization + i * QUAD_ROW)));
            std::memset(rows + i * QUAD_ROW, 0, sizeof(Shorts));
        }
        transform<SIZE, -2, 0>(x);
        for (int i = 0; SIZE < 8 && i < SIZE; ++i) wild |= (UnsignedShorts(x[i]) + BETWEEN) >> 5;
        transpose(x);
        transform<SIZE, 5, RANGE>(x);
        transpose(x);
        for (int i = 0; i < SIZE; i += 2) {
            wild |= UnsignedShorts(x[i] | x[i + 1]);
            store_rows<SIZE>(Shorts(UnsignedShorts(x[i]) - TO_LEVELS), Shorts(UnsignedShorts(x[i + 1]) - TO_LEVELS), out + i * stride, stride);
        }
    }
    const Words beyond = Words(wild / RANGE >> 1);
    uint64_t any = 0;
    for (int i = 0; i < 2 * BLOCKS; ++i) any |= beyond[i];
    return !any;
}

FASTDL_PIXEL Shorts widened(const uint8_t* from) {
#if FASTDL_LANES == 16
    return Shorts(_mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
#else
    return Shorts(_mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#endif
}

void upsample(const uint8_t* near, const uint8_t* far, int count, bool vertical, uint16_t* scratch, uint8_t* out) {
    uint16_t* const sums = scratch + ROW_PADDING;
    for (int i = 0; i < count; i += 2 * LANES) {
        const Shorts sum = widened(near + i) * 3 + widened(far + i);
        std::memcpy(sums + i, &sum, sizeof sum);
    }
    sums[-1] = uint16_t(near[0] * 3 + far[0]), sums[count] = uint16_t(near[count - 1] * 3 + far[count - 1]);
    // libjpeg rounds neighbours in opposite directions.
    const unsigned short left_bias = vertical ? 8 : 4, right_bias = vertical ? 7 : 8;
    for (int i = 0; i < count; i += 2 * LANES) {
        const auto at = [&](int shift) { return UnsignedShorts(load(sums + i + shift)); };
        const UnsignedShorts both = (at(0) * 3 + at(-1) + left_bias) >> 4 | (at(0) * 3 + at(1) + right_bias) >> 4 << 8;
        std::memcpy(out + 2 * i, &both, sizeof both);
    }
}

void to_rgb(const uint8_t* luma, const uint8_t* blue, const uint8_t* red, int count, Pixel* out) {
    const auto scaled = [](Shorts x, short weight) { return Shorts(FASTDL_X86(mulhrs_epi16)(Native(x), FASTDL_X86(set1_epi16)(weight))); };
    for (int i = 0; i < count; i += 2 * LANES) {
        const Shorts y = widened(luma + i), cb = widened(blue + i) - 128, cr = widened(red + i) - 128;
        const Pairs chroma(cb, cr);
        const Shorts g = y + narrowed(chroma.sum(0, -11277, -23401) + 16384, chroma.sum(1, -11277, -23401) + 16384, 15);
        const Native rb = FASTDL_X86(packus_epi16)(Native(y + cr + scaled(cr, 13173)), Native(y + cb + scaled(cb, 25297)));
        const Native gx = FASTDL_X86(packus_epi16)(Native(g), FASTDL_X86(set1_epi16)(255));
        const Pairs pixels(Shorts(FASTDL_X86(unpacklo_epi8)(rb, gx)), Shorts(FASTDL_X86(unpackhi_epi8)(rb, gx)));
        const auto [low, high] = pixels.halves;
#if FASTDL_LANES == 16
        const Native ordered[] = {_mm512_permutex2var_epi64(low, Native(Words{0, 1, 8, 9, 2, 3, 10, 11}), high),
                                  _mm512_permutex2var_epi64(low, Native(Words{4, 5, 12, 13, 6, 7, 14, 15}), high)};
#else
        const Native ordered[] = {_mm256_permute2x128_si256(low, high, 0x20), _mm256_permute2x128_si256(low, high, 0x31)};
#endif
        std::memcpy(out + i, ordered, sizeof(Native)), std::memcpy(out + i + LANES, ordered + 1, sizeof(Native));
    }
}

constexpr DirectKernels direct_kernels(const char* name) {
    return {name, read_symbols<>, {inverse_dct<8>, inverse_dct<4>, inverse_dct<2>, inverse_dct<1>}, upsample, to_rgb};
}

}  // namespace
}  // namespace fastdl

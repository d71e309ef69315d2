// Plain loops that the compiler turns into vector code, given that floating point does not trap (see setup.py).
#include "points/block_kernels.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(FASTDL_PORTABLE) && !defined(__SANITIZE_THREAD__)
#define PER_INSTRUCTION_SET __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define PER_INSTRUCTION_SET
#endif

namespace fastdl::points {
namespace {

inline double lesser(double a, double b) { return a < b ? a : b; }
inline double greater(double a, double b) { return a > b ? a : b; }
inline double within(double value, double low, double high) { return lesser(high, greater(low, value)); }

// Integers in the order of the doubles. A NaN lies beyond one infinity or the other.
inline int64_t rank_of(double value) {
    int64_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits < 0 ? bits ^ INT64_MAX : bits;
}

inline double value_of(int64_t rank) {
    const int64_t bits = rank < 0 ? rank ^ INT64_MAX : rank;
    double value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

}  // namespace

PER_INSTRUCTION_SET void map_linearly(Block& block, const double* origin, const double* factor, const double* offset) {
    for (int a = 0; a < 3; ++a) {
        const double from = origin[a], times = factor[a], plus = offset[a];
        for (int i = 0; i < block.count; ++i) block.axis[a][i] = (block.axis[a][i] - from) * times + plus;
    }
}

PER_INSTRUCTION_SET void multiply(Block& block, const double* matrix) {
    double m[9];
    std::copy_n(matrix, 9, m);
    for (int i = 0; i < block.count; ++i) {
        const double x = block.axis[0][i], y = block.axis[1][i], z = block.axis[2][i];
        for (int a = 0; a < 3; ++a) block.axis[a][i] = m[3 * a] * x + m[3 * a + 1] * y + m[3 * a + 2] * z;
    }
}

PER_INSTRUCTION_SET void clip(Block& block, double low, double high) {
    for (auto& values : block.axis)
        for (int i = 0; i < block.count; ++i) values[i] = within(values[i], low, high);
}

PER_INSTRUCTION_SET void round_to_float(Block& block) {
    for (auto& values : block.axis)
        for (int i = 0; i < block.count; ++i) values[i] = float(values[i]);
}

PER_INSTRUCTION_SET void shift_hue_and_saturation(Block& block, double turn, double factor) {
    for (int i = 0; i < block.count; ++i) {
        const double r = block.axis[0][i], g = block.axis[1][i], b = block.axis[2][i];
        const double value = greater(r, greater(g, b)), spread = value - lesser(r, lesser(g, b));
        const double lead = r == value ? g - b : g == value ? b - r + 2 * spread : r - g + 4 * spread;
        const double hue = lead / (spread > 0 ? 6 * spread : 1) + turn;
        const double sixths = 6 * (hue - std::floor(hue));
        const double depth = within(spread * factor, 0, value);  // value times the new saturation
        for (int a = 0; a < 3; ++a) {
            const double unwrapped = sixths + (5 - 2 * a), place = unwrapped < 6 ? unwrapped : unwrapped - 6;
            const double level = value - depth * within(lesser(place, 4 - place), 0, 1);
            // The margin keeps a level that is whole in exact arithmetic from falling to the one below.
            block.axis[a][i] = std::floor(within(level + 1e-9, 0, 255));
        }
    }
}

PER_INSTRUCTION_SET void find_cells(const Block& block, double size, const Triple& first, Cells& cells) {
    for (int a = 0; a < 3; ++a) {
        const double lowest = first[a];
        for (int i = 0; i < block.count; ++i) {
            // Adding 2^52 leaves an integer in the mantissa; only AVX-512DQ has a vector conversion.
            const double biased = std::floor(block.axis[a][i] / size) - lowest + 0x1p52;
            uint64_t bits;
            std::memcpy(&bits, &biased, sizeof bits);
            cells.axis[a][i] = bits & ((uint64_t(1) << 52) - 1);
        }
    }
}

PER_INSTRUCTION_SET void ravel(const Cells& cells, int count, uint32_t y_span, uint32_t z_span, uint32_t* places) {
    for (int i = 0; i < count; ++i)
        places[i] = (uint32_t(cells.axis[0][i]) * y_span + uint32_t(cells.axis[1][i])) * z_span + uint32_t(cells.axis[2][i]);
}

PER_INSTRUCTION_SET size_t count_marks(Marks* bitmap, size_t words, uint32_t* places, size_t count) {
    uint32_t total = 0;
    for (size_t w = 0; w < words; ++w) bitmap[w].before = total, total += __builtin_popcount(bitmap[w].bits);
    for (size_t i = 0; i < count; ++i) {
        const Marks word = bitmap[places[i] / 32];
        places[i] = word.before + __builtin_popcount(word.bits << 1 << (31 - places[i] % 32));
    }
    return total;
}

// As integers, because a compiler may not reorder a running minimum of doubles, and so leaves it scalar.
PER_INSTRUCTION_SET void widen(Bounds& bounds, const Block& block) {
    for (int a = 0; a < 3; ++a) {
        int64_t low = rank_of(bounds.low[a]), high = rank_of(bounds.high[a]);
        for (int i = 0; i < block.count; ++i) {
            const int64_t rank = rank_of(block.axis[a][i]);
            low = rank < low ? rank : low, high = rank > high ? rank : high;
        }
        bounds.low[a] = value_of(low), bounds.high[a] = value_of(high);
        bounds.finite &= std::isfinite(bounds.low[a]) && std::isfinite(bounds.high[a]);
    }
}

PER_INSTRUCTION_SET bool are_whole(const double* values, int count) {
    int64_t others = 0;
    for (int i = 0; i < count; ++i) others += std::floor(within(values[i], -0x1p53, 0x1p53)) != values[i];
    return others == 0;
}

}  // namespace fastdl::points

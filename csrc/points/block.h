// Points pass through the kernels a block at a time, one array for each axis or colour channel.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

namespace fastdl::points {

constexpr int BLOCK = 256;
constexpr double ENDLESS = std::numeric_limits<double>::infinity();

using Triple = std::array<double, 3>;

struct Block {
    alignas(64) double axis[3][BLOCK];
    int count;
};

struct Cells {
    alignas(64) uint64_t axis[3][BLOCK];
};

// The rows of a cloud that a block holds: those listed, or else a run from `first`.
struct Rows {
    const uint32_t* listed;
    size_t first;
    int count;
    size_t remaining = 0;  // of the list or run, from `first`; for reading ahead

    size_t operator[](int i) const { return listed ? listed[first + i] : first + i; }
};

template <class Visit>
void for_each_block(const uint32_t* listed, size_t count, Visit visit) {
    for (size_t first = 0; first < count; first += BLOCK)
        visit(Rows{listed, first, int(count - first < BLOCK ? count - first : BLOCK), count - first});
}

struct Bounds {
    Triple low{ENDLESS, ENDLESS, ENDLESS}, high{-ENDLESS, -ENDLESS, -ENDLESS};
    bool finite = true;

    // The middle in x and y, at the height `z`.
    Triple middle(double z) const { return {(low[0] + high[0]) / 2, (low[1] + high[1]) / 2, z}; }
};

// The nth number of SplitMix64's stream. A point's draws depend on its row alone, not on which others are drawn for.
inline uint64_t draw(uint64_t key, uint64_t n) {
    uint64_t z = key + (n + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

// A draw as a number below `count`, which is at most 2^32.
inline uint32_t below(uint64_t bits, uint64_t count) { return uint32_t((unsigned __int128)bits * count >> 64); }

}  // namespace fastdl::points

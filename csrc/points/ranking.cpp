// A radix sort from the top. Each level spreads its buckets over the keys that it has, as voxel keys come in clusters.
#include "points/ranking.h"

#include <algorithm>

namespace fastdl::points {
namespace {

constexpr int MAX_BITS = 11;
constexpr size_t FEW = 24;

int bit_width(uint64_t value) { return 64 - __builtin_clzll(value); }

void insertion_sort(Ranked* items, size_t count) {
    for (size_t i = 1; i < count; ++i) {
        const Ranked next = items[i];
        size_t place = i;
        for (; place && items[place - 1].key > next.key; --place) items[place] = items[place - 1];
        items[place] = next;
    }
}

}  // namespace

void sort_part(Ranked* items, Ranked* spare, size_t count, size_t first, size_t last) {
    if (count <= FEW) return insertion_sort(items, count);
    uint64_t low = ~uint64_t(0), high = 0;
    for (size_t i = 0; i < count; ++i) low = std::min(low, items[i].key), high = std::max(high, items[i].key);
    if (low == high) return;

    const int shift = std::max(0, bit_width(high - low) - std::min(MAX_BITS, bit_width(count) + 1));
    const size_t buckets = ((high - low) >> shift) + 1;
    uint32_t next[1 << MAX_BITS];
    std::fill_n(next, buckets, 0);
    for (size_t i = 0; i < count; ++i) ++next[(items[i].key - low) >> shift];
    uint32_t total = 0, largest = 0;
    for (size_t b = 0; b < buckets; ++b) {
        const uint32_t size = next[b];
        next[b] = total, total += size, largest = std::max(largest, size);
    }
    for (size_t i = 0; i < count; ++i) spare[next[(items[i].key - low) >> shift]++] = items[i];
    std::copy_n(spare, count, items);
    if (largest <= FEW) return insertion_sort(items, count);

    for (size_t b = 0, start = 0; b < buckets && start < last; start = next[b++])
        if (next[b] > first && next[b] - start > 1)
            sort_part(items + start, spare, next[b] - start, first - std::min(first, start), last - start);
}

}  // namespace fastdl::points

#pragma once

#include <cstddef>
#include <cstdint>

namespace fastdl::points {

struct Ranked {
    uint64_t key;
    uint32_t item;
};

// Puts the items that a stable sort by key would put from `first` up to `last` in those places. Those that
// belong before them end up before them, in any order. `spare` has room for `count` items.
void sort_part(Ranked* items, Ranked* spare, size_t count, size_t first, size_t last);

}  // namespace fastdl::points

// Chooses and orders points by voxel. Point Transformer's keys serve only to put voxels in its order.
#pragma once

#include <vector>

#include "points/grid.h"
#include "points/ranking.h"

namespace fastdl::points {

enum class KeyType { FNV, RAVEL };

// One row from each occupied voxel, all of its rows being equally likely. They are in ascending order.
std::vector<uint32_t> pick_rows(const View& view, const Grid& grid, uint64_t key);

// Rows of different voxels, as far in key order as sort_part() takes them. The result is in scratch memory, and its
// items are positions in `rows`.
const Ranked* rank_by_key(const View& view, const Grid& grid, KeyType type, const std::vector<uint32_t>& rows,
                          size_t first, size_t last);

void sort_by_key(const View& view, const Grid& grid, KeyType type, std::vector<uint32_t>& rows);

// Fills `order` with all rows, voxel by voxel in key order, and returns how many each voxel has.
std::vector<int64_t> group_rows(const View& view, const Grid& grid, KeyType type, int64_t* order);

}  // namespace fastdl::points

#pragma once

#include "points/block.h"

namespace fastdl::points {

// Adds Gaussian noise, clipped to `limit`, that depends only on the key and on each point's row.
void add_noise(Block& block, Rows rows, uint64_t key, double deviation, double limit);

}  // namespace fastdl::points

// Groups points by their exact cell, without sorting them.
#pragma once

#include "points/view.h"

namespace fastdl::points {

// Cells are floor(coordinate / size).
struct Grid {
    // Throws std::invalid_argument if a double cannot tell neighbouring cells apart.
    Grid(const Bounds& bounds, double size);

    // Counted from `first`.
    void find(const View& view, Rows rows, Cells& cells) const;

    double size;
    Triple first;                  // the lowest cell
    std::array<uint64_t, 3> span;  // how many there are along each axis
};

struct Numbering {
    const uint32_t* voxel_of;  // for each row; in scratch memory
    size_t count;
};

// Gives the occupied voxels the numbers from 0, in no particular order.
Numbering number_voxels(const View& view, const Grid& grid);

}  // namespace fastdl::points

// The arithmetic on blocks. Every instruction set gives the same bits.
#pragma once

#include "points/block.h"

namespace fastdl::points {

// (value - origin) * factor + offset, for each axis.
void map_linearly(Block& block, const double* origin, const double* factor, const double* offset);
void multiply(Block& block, const double* matrix);
void clip(Block& block, double low, double high);
void round_to_float(Block& block);
// Hue is in turns. The result is truncated to whole levels.
void shift_hue_and_saturation(Block& block, double turn, double factor);
// floor(value / size) - first, which must be from 0 to 2^52.
void find_cells(const Block& block, double size, const Triple& first, Cells& cells);
// Each cell's place in a grid of fewer than 2^32, where z changes fastest.
void ravel(const Cells& cells, int count, uint32_t y_span, uint32_t z_span, uint32_t* places);

// 32 places of a bitmap.
struct Marks {
    uint32_t bits, before;
};

// Replaces each place by the number of marks before it, and returns how many there are in all.
size_t count_marks(Marks* bitmap, size_t words, uint32_t* places, size_t count);

void widen(Bounds& bounds, const Block& block);
// Whether each value is an integer that a double holds exactly.
bool are_whole(const double* values, int count);

}  // namespace fastdl::points

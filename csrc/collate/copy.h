// Copies samples into a batch. Keeps no pointer, and needs no interpreter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace fastdl {

struct Piece {
    const char* data;
    size_t bytes;
};

// The size of each dimension, and the bytes between its elements.
struct Axis {
    int64_t size, stride;
};

// Lays the pieces end to end.
void copy_pieces(const std::vector<Piece>& pieces, char* out);

// The same for pieces of one size that lie scattered in memory, whose cache misses it overlaps.
void copy_rows(const std::vector<const char*>& rows, size_t bytes, char* out);

// Writes the elements in row-major order, and returns where they end.
char* copy_strided(const char* data, const Axis* axes, size_t rank, size_t item_size, char* out);

// Puts a row-major array of `shape` in the first corner of one of `padded`, with `fill`, one element, elsewhere.
void copy_padded(const char* data, const int64_t* shape, const int64_t* padded, size_t rank, Piece fill, char* out);

}  // namespace fastdl

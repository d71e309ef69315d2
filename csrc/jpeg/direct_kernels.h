// The inner loops of the direct decoder, which are built once for each instruction set. Only plain data crosses here.
#pragma once

#include <cstddef>
#include <cstdint>

#include "render/kernels.h"

namespace fastdl {

// Huffman decoding waits on one load after another, so several rows take turns, a symbol each.
constexpr int ROW_LANES = 4;
// A lane decodes a few MCUs at a time, so that their coefficients stay in the fastest cache.
constexpr int CHUNK_BLOCKS = 32;
// Blocks that lie side by side are kept in fours, as [row][block][column]: each row fills the widest vector.
constexpr int QUAD = 4, QUAD_ROW = QUAD * 8, QUAD_SIZE = QUAD * 64;

// What to do for each value of the next few bits. DC and AC symbols differ only in their entries, so nothing branches.
struct SymbolEntries {
    static constexpr int TABLES = 6, SHORT_WINDOW = 10, LONG_WINDOW = 17, LONG_ENTRIES = 4096;
    // All the tables by the short window come first. Those for longer codes are by the long one, less `first_long`.
    static constexpr int LONG_START = TABLES << SHORT_WINDOW, COUNT = LONG_START + TABLES * LONG_ENTRIES;
    static constexpr int MAX_BITS = 27;

    int8_t minus_bits[COUNT];  // of the code and the value together; 0 if the code is longer than the window
    int16_t offset[COUNT];     // those bits as a number, plus this, are the coefficient
    uint8_t advance[COUNT];    // in the zigzag order
    uint8_t finish[COUNT];     // 63 for the end of a block
    uint32_t first_long[TABLES];
};

// A lane's progress is the last coefficient that it wrote, as 64 * (block + 1) + its number in the zigzag order.
constexpr unsigned CHUNK_START = 63;

struct RowLanes {
    struct Step {
        uint16_t place;  // of the coefficient
        uint16_t table;  // the first entry of the table for the next symbol
    };

    alignas(64) int16_t coefficients[ROW_LANES][CHUNK_BLOCKS * 64];  // zeros, unless being filled
    Step steps[(CHUNK_BLOCKS + 2) * 64];
    SymbolEntries entries;
    size_t position[ROW_LANES];  // in bits
    size_t progress[ROW_LANES], goal[ROW_LANES];
};

// For the 8, 4, 2 and 1 samples a side that a block can give. Leaves zeros in the coefficients, and rounds `blocks` up to
// whole quads. False if values are so wild that libjpeg's own versions of the transform would disagree.
using InverseDct = bool (*)(int16_t* coefficients, int blocks, const int16_t* quantization, uint8_t* out, size_t stride);

struct DirectKernels {
    const char* name;
    // Runs the first `count` lanes until one reaches its goal, and returns that one.
    int (*read_symbols)(RowLanes& lanes, int count, const uint8_t* bare);
    InverseDct inverse_dct[4];
    // Doubles the width of a chroma row that lies a quarter of the way from `near` to `far`. Without a vertical step,
    // they are the same row. `scratch` holds count + 3 * ROW_PADDING numbers. Rounds `count` up to ROW_PADDING.
    void (*upsample)(const uint8_t* near, const uint8_t* far, int count, bool vertical, uint16_t* scratch, uint8_t* out);
    // Rounds `count` up to ROW_PADDING.
    void (*to_rgb)(const uint8_t* luma, const uint8_t* blue, const uint8_t* red, int count, Pixel* out);
};

extern const DirectKernels avx2_direct_kernels, avx512_direct_kernels;

}  // namespace fastdl

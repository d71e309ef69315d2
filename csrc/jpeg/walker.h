// Moves through a scan's bare bits from MCU to MCU, keeping only what a decoder would need to start there.
#pragma once

#include "jpeg/huffman.h"

namespace fastdl {

// The coded form of a DC difference has one of so many bit counts, which are the DC table's symbols.
constexpr int DC_CATEGORIES = 12;
// DC values of 8-bit samples fit this many bits, so the difference of any two has a category.
constexpr int DC_BITS = 11, DC_BIAS = 1 << (DC_BITS - 1);

// The state at the end of an MCU, before any restart.
struct SeekPoint {
    size_t position;  // in bits
    int dc[MAX_COMPONENTS];
};

class Walker {
public:
    // The bytes that must be readable past the data: the end is checked only between MCUs.
    static constexpr size_t SLACK = MAX_MCU_BLOCKS * 64 * 4 + 32;

    // False if a table is invalid. Tables that the last file had too are kept.
    bool prepare(const ScanLayout& layout);

    // Moves `at` over so many MCUs, with no restart among them. False if they are damaged or overrun the data.
    bool skip_mcus(ByteSpan bare, SeekPoint& at, int count) const;

    // The same for the two parts of one block. The caller checks the end.
    bool skip_dc(const uint8_t* bare, SeekPoint& at, int component) const;
    bool skip_ac(const uint8_t* bare, SeekPoint& at, int component) const;

private:
    struct Block {
        const SymbolTable* dc;
        const AcTable* ac;
        int component;
    };

    SymbolTable dc_tables_[MAX_COMPONENTS];
    AcTable ac_tables_[MAX_COMPONENTS];
    Block components_[MAX_COMPONENTS], blocks_[MAX_MCU_BLOCKS];
    int block_count_ = 0;
};

// What a restart marker does.
inline SeekPoint restarted(const SeekPoint& at) { return {(at.position + 7) / 8 * 8, {}}; }

}  // namespace fastdl

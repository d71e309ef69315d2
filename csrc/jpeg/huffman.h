// Look-up tables for passing over Huffman-coded blocks without keeping their coefficients.
#pragma once

#include <vector>

#include "jpeg/bits.h"
#include "jpeg/layout.h"

namespace fastdl {

// Calls visit(symbol, code, length), shortest codes first. False if the lengths do not fit a code that JPEG allows.
template <class Visit>
bool for_each_code(ByteSpan table, Visit visit) {
    const uint8_t* symbol = table.data + MAX_CODE_LENGTH;
    for (int length = 1, code = 0; length <= MAX_CODE_LENGTH; ++length, code *= 2) {
        const int end = code + table.data[length - 1];
        if (end >= 1 << length) return false;  // no code is all ones
        while (code < end) visit(int(*symbol++), code++, length);
    }
    return true;
}

// As libjpeg has it: any AC symbol without a value, but for the run of 16 zeros.
inline bool ends_block(int symbol) { return !(symbol & 15) && symbol != 0xf0; }

// One symbol at a time.
class SymbolTable {
public:
    static constexpr int NO_SYMBOL = -1;

    bool build(ByteSpan table);
    bool holds(ByteSpan table) const { return table.size == size_ && !std::memcmp(table.data, table_, size_); }

    int read(BitReader& bits) const {
        unsigned entry = short_codes_[bits.peek<SHORT>()];
        if (__builtin_expect(!entry, 0) && !(entry = find_long(unsigned(bits.peek<MAX_CODE_LENGTH>())))) return NO_SYMBOL;
        bits.skip(entry & 63);
        return int(entry >> 8);
    }

private:
    static constexpr int SHORT = 9;

    unsigned find_long(unsigned window) const;

    uint16_t short_codes_[1 << SHORT];  // symbol << 8 | length
    uint8_t table_[MAX_CODE_LENGTH + 256];
    size_t size_ = 0;
    unsigned ends_[MAX_CODE_LENGTH + 1];  // for each length, the first window that holds a longer code
    int offsets_[MAX_CODE_LENGTH + 1];    // from a code to its symbol in `table_`
};

// Passes over as many AC coefficients as begin in the next few bits.
class AcTable {
public:
    bool build(ByteSpan table);
    bool holds(ByteSpan table) const { return symbols_.holds(table); }

    // False at a code that the table lacks, or a run past the block's end.
    __attribute__((always_inline)) bool skip_block(BitReader& bits) const {
        for (unsigned k = 1;;) {
            unsigned entry;
            const auto leap = [&] {
                entry = leaps_[bits.peek<WINDOW>()];
                if (k + (entry >> 6) >= 64) return false;
                k += entry >> 6;
                bits.skip(entry & 63);
                return true;
            };
            do bits.refill();
            while (leap() && leap() && leap());
            if (__builtin_expect(k + (entry >> 6) - (END_OF_BLOCK >> 6) < 64, 1)) return bits.skip(entry & 63), true;

            // A long code, or a block that fills up without an end symbol.
            bits.refill();
            const int symbol = symbols_.read(bits);
            if (symbol == SymbolTable::NO_SYMBOL) return false;
            if (ends_block(symbol)) return true;
            bits.skip(symbol & 15);
            if ((k += (symbol >> 4) + 1) >= 64) return k == 64;
        }
    }

private:
    static constexpr int WINDOW = 11, MAX_LEAP_BITS = BitReader::REFILL_BITS / 3;
    static constexpr unsigned END_OF_BLOCK = 1 << 15;

    uint16_t leaps_[1 << WINDOW];  // END_OF_BLOCK | coefficients << 6 | bits
    SymbolTable symbols_;
};

}  // namespace fastdl

#include "jpeg/huffman.h"

#include <algorithm>

namespace fastdl {

bool SymbolTable::build(ByteSpan table) {
    size_ = 0;
    std::fill_n(short_codes_, 1 << SHORT, 0);
    const bool valid = for_each_code(table, [&](int symbol, int code, int length) {
        if (length <= SHORT) std::fill_n(short_codes_ + (code << (SHORT - length)), 1 << (SHORT - length), symbol << 8 | length);
    });
    if (!valid) return false;
    for (int length = 1, code = 0, place = MAX_CODE_LENGTH; length <= MAX_CODE_LENGTH; ++length, code *= 2) {
        offsets_[length] = place - code;
        code += table.data[length - 1], place += table.data[length - 1];
        ends_[length] = code << (MAX_CODE_LENGTH - length);
    }
    std::copy_n(table.data, size_ = table.size, table_);
    return true;
}

unsigned SymbolTable::find_long(unsigned window) const {
    int length = SHORT + 1;
    for (int shorter = SHORT + 1; shorter <= MAX_CODE_LENGTH; ++shorter) length += window >= ends_[shorter];
    if (length > MAX_CODE_LENGTH) return 0;
    return table_[int(window >> (MAX_CODE_LENGTH - length)) + offsets_[length]] << 8 | length;
}

// A window's entry is its first symbol's, plus the entry of the narrower window that remains after that symbol.
bool AcTable::build(ByteSpan table) {
    if (!symbols_.build(table)) return false;
    struct Code {
        int code, length, bits;
        uint16_t entry;
    } codes[256];
    int count = 0;
    for_each_code(table, [&](int symbol, int code, int length) {
        const int bits = length + (symbol & 15);
        const unsigned effect = ends_block(symbol) ? END_OF_BLOCK : ((symbol >> 4) + 1) << 6;
        if (length <= WINDOW && WINDOW + (symbol & 15) <= MAX_LEAP_BITS) codes[count++] = {code, length, bits, uint16_t(effect | bits)};
    });

    uint16_t narrower[1 << WINDOW] = {};  // the window of width w starts at 1 << w
    std::fill_n(leaps_, 1 << WINDOW, 64 << 6);  // stops a leap
    for (int width = 1; width <= WINDOW; ++width) {
        uint16_t* window = width < WINDOW ? narrower + (1 << width) : leaps_;
        for (const Code* c = codes; c < codes + count && c->length <= width; ++c) {
            const int span = 1 << (width - c->length);
            uint16_t* __restrict out = window + c->code * span;
            const uint16_t entry = c->entry;
            if (entry & END_OF_BLOCK || c->bits >= width) {
                std::fill_n(out, span, entry);
                continue;
            }
            const int rest = 1 << (width - c->bits);
            for (int start = 0; start < span; start += rest)
                for (int i = 0; i < rest; ++i) out[start + i] = uint16_t(entry + narrower[rest + i]);
        }
    }
    return true;
}

}  // namespace fastdl

#include "jpeg/walker.h"

namespace fastdl {
namespace {

__attribute__((always_inline)) inline bool add_dc(const SymbolTable& table, BitReader& bits, int& dc) {
    bits.refill();
    const unsigned category = unsigned(table.read(bits));
    if (category >= DC_CATEGORIES) return false;
    const int value = int(bits.peek(category)), negative = int(bits.peek<1>()) - 1;
    bits.skip(category);
    dc += value + (negative & (1 - (1 << category)));
    return unsigned(dc + DC_BIAS) < 1 << DC_BITS;
}

// Shares a table with an earlier component that has the same.
template <class Table>
const Table* table_for(Table* tables, const ScanLayout& layout, int c, ByteSpan ScanLayout::Component::*kind) {
    const ByteSpan wanted = layout.components[c].*kind;
    const int first = layout.first_with(c, kind);
    return tables[first].holds(wanted) || tables[first].build(wanted) ? tables + first : nullptr;
}

}  // namespace

bool Walker::prepare(const ScanLayout& layout) {
    block_count_ = 0;
    for (int c = 0; c < layout.component_count; ++c) {
        components_[c] = {table_for(dc_tables_, layout, c, &ScanLayout::Component::dc),
                          table_for(ac_tables_, layout, c, &ScanLayout::Component::ac), c};
        if (!components_[c].dc || !components_[c].ac) return false;
        for (int b = 0; b < layout.components[c].blocks(); ++b) blocks_[block_count_++] = components_[c];
    }
    return true;
}

bool Walker::skip_mcus(ByteSpan bare, SeekPoint& at, int count) const {
    if (at.position > 8 * bare.size) return false;
    BitReader bits(bare.data, at.position);
    for (const Block* end = blocks_ + block_count_; count > 0; --count) {
        for (const Block* block = blocks_; block != end; ++block)
            if (!add_dc(*block->dc, bits, at.dc[block->component]) || !block->ac->skip_block(bits)) return false;
        if (bits.position(bare.data) > 8 * bare.size) return false;
    }
    at.position = bits.position(bare.data);
    return true;
}

bool Walker::skip_dc(const uint8_t* bare, SeekPoint& at, int component) const {
    BitReader bits(bare, at.position);
    const bool sound = add_dc(*components_[component].dc, bits, at.dc[component]);
    at.position = bits.position(bare);
    return sound;
}

bool Walker::skip_ac(const uint8_t* bare, SeekPoint& at, int component) const {
    BitReader bits(bare, at.position);
    const bool sound = components_[component].ac->skip_block(bits);
    at.position = bits.position(bare);
    return sound;
}

}  // namespace fastdl

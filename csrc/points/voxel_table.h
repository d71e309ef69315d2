// A hash table from occupied voxels to their numbers. Its size follows the voxels, not the points or the extent.
#pragma once

#include <algorithm>
#include <cstring>

#include "points/block.h"
#include "points/scratch.h"

namespace fastdl::points {

constexpr uint64_t VACANT = ~uint64_t(0);

// A cell's three coordinates in one word.
struct PackedCell {
    uint64_t bits;

    uint64_t hash() const {
        const uint64_t mixed = bits * 0x9e3779b97f4a7c15;
        return (mixed ^ mixed >> 32) * 0xbf58476d1ce4e5b9;
    }
    bool operator!=(const PackedCell& other) const { return bits != other.bits; }
};

struct WideCell {
    uint64_t x, y, z;

    uint64_t hash() const { return draw(draw(draw(0, x), y), z); }
    bool operator!=(const WideCell& other) const { return x != other.x || y != other.y || z != other.z; }
};

template <class Cell>
class VoxelTable {
public:
    explicit VoxelTable(size_t points) {
        while (bits_ < 18 && size_t(4) << bits_ < points) ++bits_;
        allocate();
    }

    // Voxels are numbered as they first appear.
    void look_up(const Cell* cells, int count, uint32_t* numbers) {
        while (2 * (size_ + count) > capacity()) grow();
        // The table is larger than the caches near the core, so a block's slots are all asked for first.
        size_t homes[BLOCK], size = size_;
        Slot* const slots = slots_;
        const size_t mask = capacity() - 1;
        for (int i = 0; i < count; ++i) __builtin_prefetch(slots + (homes[i] = home(cells[i])), 1);
        for (int i = 0; i < count; ++i) {
            Slot& slot = probe(slots, mask, homes[i], cells[i]);
            slot = {cells[i], std::min(slot.number, uint64_t(size))};
            size += slot.number == size;
            numbers[i] = uint32_t(slot.number);
        }
        size_ = size;
    }

    size_t size() const { return size_; }

private:
    struct Slot {
        Cell cell;
        uint64_t number;
    };

    size_t capacity() const { return size_t(1) << bits_; }
    size_t home(const Cell& cell) const { return cell.hash() >> (64 - bits_); }

    static Slot& probe(Slot* slots, size_t mask, size_t place, const Cell& cell) {
        while (int(slots[place].cell != cell) & int(slots[place].number != VACANT)) place = (place + 1) & mask;
        return slots[place];
    }

    void allocate() {
        slots_ = scratch().tables[bits_ % 2].template take<Slot>(capacity());
#ifdef MADV_HUGEPAGE
        madvise(slots_, capacity() * sizeof(Slot), MADV_HUGEPAGE);
#endif
        std::memset(slots_, 0xff, capacity() * sizeof(Slot));
    }

    void grow() {
        const Slot *old = slots_, *const end = old + capacity();
        ++bits_;
        allocate();
        for (; old != end; ++old)
            if (old->number != VACANT) probe(slots_, capacity() - 1, home(old->cell), old->cell) = *old;
    }

    Slot* slots_;
    int bits_ = 10;
    size_t size_ = 0;
};

}  // namespace fastdl::points

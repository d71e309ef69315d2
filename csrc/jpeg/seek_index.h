// A file's seek index: the places from which its scan can be decoded without what comes before.
//
// The stored form, in the machine's byte order:
//   uint32 spacing, uint32 size of the bare data
//   uint64 points[rows * ceil(columns / spacing) + 1]   before every `spacing`th MCU of each row, and at the end
//   uint32 landmarks[size / LANDMARK_SPACING + 1]       the offset in the coded data of every so many bare bytes
#pragma once

#include <vector>

#include "io/buffer.h"
#include "jpeg/walker.h"

namespace fastdl {

// Change it with the stored form, or with what the walk accepts.
constexpr int SEEK_INDEX_VERSION = 1;

// Walks the whole scan. Empty unless every MCU is sound and an end marker follows, so that libjpeg would find no fault.
std::vector<uint8_t> build_seek_index(const ScanLayout& layout, Walker& walker, Buffer& scratch);

// Reads the stored form in place. Its numbers are not trusted to be in range.
class SeekIndex {
public:
    // Bare data, which starts `origin` bits into that of the scan.
    struct Band {
        ByteSpan bare;
        size_t origin;
    };

    // False if the bytes are no index of such a file. Both arguments must outlive this.
    bool open(ByteSpan stored, const ScanLayout& layout);

    // The last MCU with a point, up to this one. The count of MCUs stands for the end.
    int mcu_with_point(int mcu) const { return mcu - mcu % layout_->columns % spacing_; }
    SeekPoint point(int mcu) const;
    // Unstuffs MCU rows [first, last), with `slack` readable bytes after them.
    bool read_rows(int first, int last, size_t slack, Buffer& scratch, Band& band) const;

private:
    const ScanLayout* layout_ = nullptr;
    const uint8_t *points_ = nullptr, *landmarks_ = nullptr;
    int spacing_ = 0, points_in_row_ = 0;
    size_t bare_size_ = 0;
};

}  // namespace fastdl

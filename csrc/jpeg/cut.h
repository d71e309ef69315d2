// Writes a small JPEG that has a rectangle of a file's MCUs, bit for bit, and so decodes to the same pixels.
#pragma once

#include "jpeg/seek_index.h"
#include "render/rect.h"

namespace fastdl {

// One for each thread.
class Cutter {
public:
    // The file's index; empty if it cannot be cut.
    std::vector<uint8_t> index(const ScanLayout& layout);

    // `area` is in stored pixels, and starts on an MCU's corner. The JPEG lies in `out`, followed by TURBO_SLACK zeros.
    // It has no restart markers. Empty if the index does not fit the file.
    ByteSpan cut(const ScanLayout& layout, ByteSpan index, Rect area, Buffer& out);

private:
    Walker walker_;
    Buffer band_, joined_;
};

}  // namespace fastdl

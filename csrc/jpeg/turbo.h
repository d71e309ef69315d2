// Decodes with libjpeg-turbo, and tells damage from harmless warnings.
#pragma once

#include <string>

#include "jpeg/decompressor.h"

namespace fastdl {

// Takes the functions from a shared library or from those that it links. Call before any decoding.
bool bind_turbojpeg(const std::string& library);
bool turbojpeg_bound();

// libjpeg takes a slower Huffman decoder once fewer than 512 bytes are left for each block of an MCU.
constexpr size_t TURBO_SLACK = 512 * MAX_MCU_BLOCKS;

// One for each thread.
class TurboDecoder {
public:
    // Decodes `area`, given in reduced pixels with its left edge on an MCU. Throws BadFile on damage.
    // Returns false after a harmless warning: libjpeg reports only a file's first, so it may hide another.
    // `plain` is the size, in reduced pixels, of a file that has a ScanLayout and is followed by TURBO_SLACK zeros; else empty.
    bool decode(ByteSpan jpeg, Rect plain, int reduction, Rect area, Pixel* out, int stride);

private:
    std::unique_ptr<Decompressor> decompressor_;
    bool reusable_ = false;
};

}  // namespace fastdl

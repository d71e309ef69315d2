// Small, plain PNG files, for which Pillow would spend more time in Python than on pixels.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "io/file.h"

namespace fastdl {

struct PngImage {
    int width, height;
    std::vector<uint32_t> pixels;  // R | G << 8 | B << 16; alpha is dropped
};

// Nothing unless the file is a flawless 8-bit grey, RGB or RGBA image without EXIF data. Pillow judges all others.
std::optional<PngImage> decode_small_png(const File& file, long long most_pixels);

}  // namespace fastdl

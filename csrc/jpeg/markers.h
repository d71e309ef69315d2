// Reads a JPEG's structure. Nothing here decodes a pixel.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fastdl {

constexpr int MAX_SCANS = 500;

struct ByteSpan {
    const uint8_t* data;
    size_t size;
};

struct JpegHeader {
    int width = 0, height = 0;  // as stored
    int orientation = 1;        // EXIF
    int components = 0;
    uint8_t component_ids[4] = {};
    int mcu_width = 8;
    bool progressive = false;
    bool ordinary = false;  // 8-bit, Huffman-coded, lossy, grey or three components, usual sampling
    size_t first_scan = 0;

    bool transposed() const { return orientation >= 5; }
    int upright_width() const { return transposed() ? height : width; }
    int upright_height() const { return transposed() ? width : height; }
};

inline bool is_jpeg(ByteSpan bytes) {
    return bytes.size >= 3 && bytes.data[0] == 0xff && bytes.data[1] == 0xd8 && bytes.data[2] == 0xff;
}

// False if the bytes end before the first scan. Throws BadFile on a header that makes no sense.
bool read_header(ByteSpan bytes, JpegHeader& header);

// Mends, in memory, the blemishes of an ordinary file's header that libjpeg warns of and then ignores.
// It reports only a file's first warning, so any of them would hide real damage further on.
void tidy_header(uint8_t* data, size_t size, const JpegHeader& header);

// Whether the scans are followed by an end marker. Throws BadFile past MAX_SCANS, and if there is
// no end marker while whole scans are missing: a decoder would take such a file for complete.
bool check_scans(ByteSpan bytes, const JpegHeader& header);

}  // namespace fastdl

// Reads a JPEG's structure. Nothing here decodes a pixel.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fastdl {

constexpr const char* CUT_SHORT = "the JPEG is cut short";

constexpr int MAX_SCANS = 500;

struct ByteSpan {
    const uint8_t* data;
    size_t size;
};

enum Marker { SOF0 = 0xc0, SOF1 = 0xc1, SOF2 = 0xc2, DHT = 0xc4, JPG = 0xc8, DAC = 0xcc, SOF15 = 0xcf, RST0 = 0xd0,
              SOI = 0xd8, EOI = 0xd9, SOS = 0xda, DQT = 0xdb, DRI = 0xdd, APP0 = 0xe0, APP1 = 0xe1, APP2 = 0xe2,
              APP14 = 0xee, APP15 = 0xef, COM = 0xfe };

struct Segment {
    int marker;
    size_t start;
    ByteSpan body;
};

inline int big16(const uint8_t* p) { return p[0] << 8 | p[1]; }

// Moves `at` past the next segment, skipping coded data and stray bytes. False at the end of the bytes.
bool next_segment(ByteSpan bytes, size_t& at, Segment& segment);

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

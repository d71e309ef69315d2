#include "jpeg/layout.h"

#include <algorithm>
#include <numeric>

namespace fastdl {
namespace {

constexpr int SLOTS = 4;

struct Tables {
    bool has_quantization[SLOTS] = {};
    ByteSpan huffman[2][SLOTS] = {};  // DC, then AC
};

bool read_quantization(ByteSpan body, Tables& tables) {
    for (size_t at = 0; at < body.size;) {
        const int wide = body.data[at] >> 4, slot = body.data[at] & 15;
        at += 1 + (wide ? 128 : 64);
        if (wide > 1 || slot >= SLOTS || at > body.size) return false;
        tables.has_quantization[slot] = true;
    }
    return true;
}

bool read_huffman(ByteSpan body, Tables& tables) {
    for (size_t at = 0; at < body.size;) {
        const int kind = body.data[at] >> 4, slot = body.data[at] & 15;
        if (kind > 1 || slot >= SLOTS || ++at + MAX_CODE_LENGTH > body.size) return false;
        const uint8_t* counts = body.data + at;
        const size_t symbols = std::accumulate(counts, counts + MAX_CODE_LENGTH, size_t(0));
        at += MAX_CODE_LENGTH + symbols;
        if (symbols > 256 || at > body.size) return false;
        tables.huffman[kind][slot] = {counts, MAX_CODE_LENGTH + symbols};
    }
    return true;
}

bool read_components(ByteSpan frame, ByteSpan scan, const Tables& tables, ScanLayout& layout) {
    const size_t count = layout.component_count;
    if (frame.size != 6 + 3 * count || scan.size != 4 + 2 * count || scan.data[0] != count) return false;
    for (size_t c = 0; c < count; ++c) {
        const uint8_t *framed = frame.data + 6 + 3 * c, *scanned = scan.data + 1 + 2 * c;
        const int dc = scanned[1] >> 4, ac = scanned[1] & 15;
        if (scanned[0] != framed[0] || dc >= SLOTS || ac >= SLOTS || framed[2] >= SLOTS) return false;
        if (!tables.has_quantization[framed[2]] || !tables.huffman[0][dc].data || !tables.huffman[1][ac].data) return false;
        for (size_t earlier = 0; earlier < c; ++earlier)
            if (frame.data[6 + 3 * earlier] == framed[0]) return false;
        // A lone component has one block in an MCU, whatever its factors.
        const int across = count == 1 ? 1 : framed[1] >> 4, down = count == 1 ? 1 : framed[1] & 15;
        if (c == 0) layout.mcu_width = 8 * across, layout.mcu_height = 8 * down;
        layout.components[c] = {across, down, dc, ac, tables.huffman[0][dc], tables.huffman[1][ac]};
    }
    return true;
}

}  // namespace

bool read_layout(ByteSpan bytes, const JpegHeader& header, ScanLayout& layout) {
    if (!header.ordinary || header.progressive) return false;
    Tables tables;
    ByteSpan frame{};
    Segment segment;
    int interval = 0;
    size_t at = 2;
    for (size_t end = at;; end = at) {
        if (!next_segment(bytes, at, segment) || segment.marker == EOI) return false;
        if (!std::all_of(bytes.data + end, bytes.data + segment.start, [](uint8_t byte) { return byte == 0xff; })) return false;
        if (big16(segment.body.data - 2) < 2) return false;
        const int marker = segment.marker;
        if (marker == SOS) break;
        if ((marker == SOF0 || marker == SOF1) && !frame.data) {
            frame = segment.body;
        } else if (marker == DRI && segment.body.size == 2) {
            interval = big16(segment.body.data);
        } else if (marker == DQT) {
            if (!read_quantization(segment.body, tables)) return false;
        } else if (marker == DHT) {
            if (!read_huffman(segment.body, tables)) return false;
        } else if (marker != COM && (marker < APP0 || marker > APP15)) {
            return false;
        }
    }
    layout.width = header.width, layout.height = header.height, layout.component_count = header.components;
    if (!read_components(frame, segment.body, tables, layout)) return false;
    layout.columns = (layout.width + layout.mcu_width - 1) / layout.mcu_width;
    layout.rows = (layout.height + layout.mcu_height - 1) / layout.mcu_height;
    layout.restart_interval = interval ? std::min(interval, layout.mcus()) : layout.mcus();
    layout.head = {bytes.data, at};
    layout.coded = {bytes.data + at, bytes.size - at};
    return true;
}

}  // namespace fastdl

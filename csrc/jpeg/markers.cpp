#include "jpeg/markers.h"

#include <cstring>

#include "io/file.h"
#include "render/sample_plan.h"

namespace fastdl {
namespace {

// 0 where the segment gives none.
int exif_orientation(ByteSpan body) {
    if (body.size < 14 || std::memcmp(body.data, "Exif\0", 5) != 0) return 0;
    const uint8_t* tiff = body.data + 6;
    const size_t size = body.size - 6;
    const auto number = [&](size_t at, int length) {
        size_t value = 0;
        for (int i = 0; i < length && at + length <= size; ++i)
            value = value << 8 | tiff[at + (tiff[0] == 'I' ? length - 1 - i : i)];
        return value;
    };
    const size_t directory = number(4, 4);
    for (size_t i = 0, entry = directory + 2; i < number(directory, 2) && entry < size; ++i, entry += 12) {
        if (number(entry, 2) != 0x112) continue;
        constexpr size_t LONG = 4;
        const size_t value = number(entry + 8, number(entry + 2, 2) == LONG ? 4 : 2);
        return value <= 8 ? int(value) : 0;
    }
    return 0;
}

// The forms that TurboJPEG can crop, with the unusual spellings of 4:4:4, 4:2:2 and 4:4:0 that FFmpeg writes.
bool usual_sampling(int luma, int chroma) {
    if (chroma == 0x11) return luma == 0x11 || luma == 0x21 || luma == 0x22 || luma == 0x12 || luma == 0x41;
    return (chroma == 0x12 || chroma == 0x21) && (luma == 0x22 || luma == chroma);
}

void read_frame(const Segment& frame, JpegHeader& header) {
    const uint8_t* p = frame.body.data;
    if (frame.body.size < 6 || frame.body.size < 6 + 3 * size_t(p[5]) || p[5] < 1 || p[5] > 4)
        throw BadFile("damaged JPEG: its frame header is invalid");
    header.height = big16(p + 1), header.width = big16(p + 3), header.components = p[5];
    if (!header.width || !header.height) throw BadFile("the JPEG's header gives no size");
    if (1LL * header.width * header.height > MAX_PIXELS)
        throw BadFile("more than the limit of " + std::to_string(MAX_PIXELS) + " pixels");
    for (int c = 0; c < header.components; ++c) header.component_ids[c] = p[6 + 3 * c];
    header.progressive = frame.marker % 4 == SOF2 % 4;
    header.mcu_width = header.components == 1 ? 8 : 8 * (p[7] >> 4);
    header.ordinary = p[0] == 8 && frame.marker <= SOF2 &&
                      (header.components == 1 || (header.components == 3 && p[10] == p[13] && usual_sampling(p[7], p[10])));
}

}  // namespace

bool next_segment(ByteSpan bytes, size_t& at, Segment& segment) {
    while (at + 1 < bytes.size) {
        const auto* found = static_cast<const uint8_t*>(std::memchr(bytes.data + at, 0xff, bytes.size - 1 - at));
        if (!found) break;
        at = size_t(found - bytes.data) + 1;
        const int marker = found[1];
        if (marker < SOF0 || marker == 0xff || (marker >= RST0 && marker <= SOI)) continue;
        segment = {marker, at - 1, {}};
        if (marker == EOI) return true;
        if (at + 3 > bytes.size) break;
        const size_t length = big16(found + 2) < 2 ? 2 : big16(found + 2);
        if (at + 1 + length > bytes.size) break;
        segment.body = {found + 4, length - 2};
        at += 1 + length;
        return true;
    }
    return false;
}

bool read_header(ByteSpan bytes, JpegHeader& header) {
    header = {};
    int orientation = 0;
    Segment segment;
    for (size_t at = 2; next_segment(bytes, at, segment);) {
        const int marker = segment.marker;
        if (marker == APP1 && !orientation) orientation = exif_orientation(segment.body);
        if (marker >= SOF0 && marker <= SOF15 && marker != DHT && marker != JPG && marker != DAC)
            read_frame(segment, header);
        if (marker != SOS && marker != EOI) continue;
        if (marker == EOI || !header.components) throw BadFile("damaged JPEG: it holds no image");
        header.orientation = orientation ? orientation : 1;
        header.first_scan = segment.start;
        return true;
    }
    return false;
}

void tidy_header(uint8_t* data, size_t size, const JpegHeader& header) {
    Segment segment;
    for (size_t at = 2, end = 2; end <= header.first_scan && next_segment({data, size}, at, segment); end = at) {
        std::memset(data + end, 0xff, segment.start - end);  // any number of these may precede a marker
        uint8_t* body = data + segment.start + 4;
        const size_t length = segment.body.size;
        if (segment.marker == APP0 && length >= 6 && !std::memcmp(body, "JFIF", 5)) body[5] = 1;  // the version
        if (segment.marker == APP2) body[-3] = COM;  // a colour profile, which newer versions check and we ignore
        if (segment.marker == APP14 && length >= 12 && !std::memcmp(body, "Adobe", 5) && body[11]) body[11] = 1;  // YCbCr
        if (segment.marker == SOS && length >= 6 && !header.progressive) std::memcpy(body + length - 3, "\0\x3f", 3);
    }
}

bool check_scans(ByteSpan bytes, const JpegHeader& header) {
    uint64_t finished[4] = {};  // for each component, the coefficients that have all their bits
    int scans = 0;
    Segment segment;
    for (size_t at = header.first_scan; next_segment(bytes, at, segment);) {
        if (segment.marker == EOI) return true;
        if (segment.marker != SOS) continue;
        if (++scans > MAX_SCANS) throw RefusedFile("more than the limit of " + std::to_string(MAX_SCANS) + " JPEG scans");
        const uint8_t* p = segment.body.data;
        if (segment.body.size < 4 || segment.body.size < 4 + 2 * size_t(p[0]))
            throw BadFile("damaged JPEG: a scan header is invalid");
        const uint8_t* band = p + 1 + 2 * p[0];
        uint64_t coefficients = ~0ULL;
        if (header.progressive) coefficients = band[2] & 15 ? 0 : ~0ULL << (band[0] & 63) & ~0ULL >> (63 - (band[1] & 63));
        for (int i = 0; i < p[0]; ++i)
            for (int c = 0; c < header.components; ++c)
                if (header.component_ids[c] == p[1 + 2 * i]) finished[c] |= coefficients;
    }
    for (int c = 0; c < header.components; ++c)
        if (~finished[c]) throw BadFile(CUT_SHORT);
    return false;
}

}  // namespace fastdl

#include "png/small_png.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace fastdl {
namespace {

// Beyond these, the faster inflate that Pillow bundles makes up for its overhead.
constexpr long long MOST_PIXELS = 128 * 128;
constexpr size_t MOST_BYTES = 128 << 10;

// Bound at run time, so that a build needs no headers. Wherever Python has its zlib module, the library is there.
struct Zlib {
#ifdef __APPLE__
    void* library = dlopen("libz.1.dylib", RTLD_NOW);
#else
    void* library = dlopen("libz.so.1", RTLD_NOW);
#endif
    template <class F>
    F* find(const char* name) const { return library ? reinterpret_cast<F*>(dlsym(library, name)) : nullptr; }

    using Uncompress = int(uint8_t*, unsigned long*, const uint8_t*, unsigned long);
    using Crc = unsigned long(unsigned long, const uint8_t*, unsigned);
    Uncompress* uncompress = find<Uncompress>("uncompress");
    Crc* crc = find<Crc>("crc32");
} const zlib;

uint32_t number(const uint8_t* at) { return uint32_t(at[0]) << 24 | at[1] << 16 | at[2] << 8 | at[3]; }

// The compressed pixels, or nothing if a chunk is damaged or could change what the file means.
std::vector<uint8_t> joined_data(const std::vector<uint8_t>& file) {
    std::vector<uint8_t> data;
    for (size_t at = 8; file.size() - at >= 12;) {
        const size_t length = number(&file[at]);
        const uint8_t *name = &file[at + 4], *body = name + 4;
        if (length > file.size() - at - 12 || zlib.crc(0, name, unsigned(length + 4)) != number(body + length)) break;
        const auto is = [name](const char* kind) { return !std::memcmp(name, kind, 4); };
        if (is("IEND")) return data;
        if (is("IDAT"))
            data.insert(data.end(), body, body + length);
        else if (at > 8 && !(is("pHYs") || is("gAMA") || is("cHRM") || is("sRGB") || is("bKGD") || is("tIME")))
            break;
        at += length + 12;
    }
    return {};
}

int paeth(int left, int up, int corner) {
    const int a = std::abs(up - corner), b = std::abs(left - corner), c = std::abs(left + up - 2 * corner);
    const int nearer = b <= c ? up : corner;
    return a <= std::min(b, c) ? left : nearer;
}

bool unfilter(int filter, uint8_t* row, const uint8_t* above, int length, int step) {
    const auto add = [&](auto predict) {
        for (int i = 0; i < step; ++i) row[i] = uint8_t(row[i] + predict(0, above[i], 0));
        for (int i = step; i < length; ++i) row[i] = uint8_t(row[i] + predict(row[i - step], above[i], above[i - step]));
    };
    if (filter == 1) add([](int left, int, int) { return left; });
    if (filter == 2) add([](int, int up, int) { return up; });
    if (filter == 3) add([](int left, int up, int) { return (left + up) / 2; });
    if (filter == 4) add([](int left, int up, int corner) { return paeth(left, up, corner); });
    return filter <= 4;
}

}  // namespace

std::optional<PngImage> decode_small_png(const File& file, long long most_pixels) {
    if (!zlib.uncompress || !zlib.crc || file.size() < 33 || file.size() > MOST_BYTES) return {};
    std::vector<uint8_t> bytes(33);  // to the end of the header
    file.read(0, bytes.size(), bytes.data());
    if (std::memcmp(bytes.data(), "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16)) return {};

    const long long width = number(&bytes[16]), height = number(&bytes[20]);
    const int step = bytes[25] == 0 ? 1 : bytes[25] == 2 ? 3 : bytes[25] == 6 ? 4 : 0;
    const bool plain = bytes[24] == 8 && step && !bytes[26] && !bytes[27] && !bytes[28];
    if (!plain || !width || !height || width > std::min(most_pixels, MOST_PIXELS) / height) return {};

    bytes.resize(file.size());
    file.read(0, bytes.size(), bytes.data());
    const std::vector<uint8_t> data = joined_data(bytes);
    // Each row begins with its filter's number, and a row of zeros lies above the first.
    const int stride = int(width) * step + 1;
    std::vector<uint8_t> rows(stride * (height + 1));
    unsigned long size = stride * height;
    if (zlib.uncompress(&rows[stride], &size, data.data(), data.size()) || size != rows.size() - stride) return {};

    PngImage image{int(width), int(height), std::vector<uint32_t>(width * height)};
    uint32_t* out = image.pixels.data();
    for (int y = 1; y <= height; ++y) {
        uint8_t* row = &rows[y * stride + 1];
        if (!unfilter(row[-1], row, row - stride, stride - 1, step)) return {};
        for (int x = 0; x < width; ++x, row += step) *out++ = step == 1 ? row[0] * 0x010101 : row[0] | row[1] << 8 | row[2] << 16;
    }
    return image;
}

}  // namespace fastdl

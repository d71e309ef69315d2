#include "jpeg/turbo.h"

#include <cstdio>
#include <cstring>
#include <utility>

#include "io/file.h"
#include "render/rect.h"

namespace fastdl {
namespace {

MakeDecompressor make_decompressor = nullptr;

// Whether the `count` bytes before the end marker are all alike.
bool ends_in_padding(ByteSpan jpeg, size_t count) {
    const uint8_t marker[] = {0xff, 0xd9};
    const uint8_t *last = jpeg.data + jpeg.size, *end = jpeg.data;
    for (; (end = std::search(end, last, marker, marker + 2)) != last; ++end)
        if (size_t(end - jpeg.data) > count && std::equal(end - count, end - 1, end - count + 1)) return true;
    return false;
}

// By message: in some versions the error code still says "warning" after a fatal error.
bool harmless(const char* message, ByteSpan jpeg) {
    // Cameras leave a few bytes, or padding. Much unused data means that the decoder lost its place.
    constexpr unsigned FEW = 64;
    unsigned count, marker;
    if (const char* text = std::strstr(message, "data: "))
        if (std::sscanf(text, "data: %u extraneous bytes before marker %x", &count, &marker) == 2)
            return count <= FEW || (marker == 0xd9 && ends_in_padding(jpeg, count));
    return std::strstr(message, "Invalid SOS parameters for sequential") || std::strstr(message, "Inconsistent progression");
}

}  // namespace

bool bind_turbojpeg(const std::string& library) {
    void* loaded = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!loaded) return false;
    for (const auto find : {find_turbojpeg_api, find_libjpeg_api})
        if (const MakeDecompressor found = find(loaded)) return make_decompressor = found, true;
    dlclose(loaded);
    return false;
}

bool turbojpeg_bound() { return make_decompressor != nullptr; }

bool TurboDecoder::decode(ByteSpan jpeg, Rect plain, int reduction, Rect area, Pixel* out, int stride) {
    // The library remembers the last file's tables, and would lend them to a file that lacks its own.
    if (!std::exchange(reusable_, false) || empty(plain)) decompressor_ = make_decompressor();
    bool quiet = true;
    const auto complain = [&](const char* message) {
        if (std::strstr(message, "remature end")) throw BadFile(CUT_SHORT);
        if (std::strstr(message, "Insufficient memory")) throw std::bad_alloc();
        if (!harmless(message, jpeg)) throw BadFile(std::string("damaged JPEG: ") + message);
        quiet = false;
    };
    const bool whole = width(area) == width(plain) && height(area) == height(plain);
    decompressor_->run({jpeg.data, jpeg.size + (empty(plain) ? 0 : TURBO_SLACK)}, reduction, area, whole, out, stride, complain);
    return reusable_ = quiet;
}

}  // namespace fastdl

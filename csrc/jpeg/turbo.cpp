#include "jpeg/turbo.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <utility>

#include "io/file.h"
#include "render/rect.h"

namespace fastdl {
namespace {

constexpr int TJINIT_DECOMPRESS = 1, TJPF_RGBX = 2;

struct Fraction {
    int numerator, denominator;
};
struct Region {
    int x, y, width, height;
};

struct Api {
    void* (*init)(int);
    void (*destroy)(void*);
    char* (*error)(void*);
    int (*header)(void*, const uint8_t*, size_t);
    int (*scale)(void*, Fraction);
    int (*crop)(void*, Region);
    int (*decompress)(void*, const uint8_t*, size_t, uint8_t*, int, int);
} api;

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
    const auto find = [loaded](auto& function, const char* name) {
        return (function = reinterpret_cast<std::decay_t<decltype(function)>>(dlsym(loaded, name))) != nullptr;
    };
    Api found;
    if (find(found.init, "tj3Init") && find(found.destroy, "tj3Destroy") && find(found.error, "tj3GetErrorStr") &&
        find(found.header, "tj3DecompressHeader") && find(found.scale, "tj3SetScalingFactor") &&
        find(found.crop, "tj3SetCroppingRegion") && find(found.decompress, "tj3Decompress8")) {
        api = found;
        return true;
    }
    dlclose(loaded);
    return false;
}

bool turbojpeg_bound() { return api.init != nullptr; }

void TurboDecoder::reset() {
    if (handle_) api.destroy(handle_);
    handle_ = nullptr;
}

bool TurboDecoder::decode(ByteSpan jpeg, Rect plain, int reduction, Rect area, Pixel* out, int stride) {
    // A handle remembers the last file's tables, and would lend them to a file that lacks its own.
    if (!std::exchange(reusable_, false) || empty(plain)) reset();
    if (!handle_ && !(handle_ = api.init(TJINIT_DECOMPRESS))) throw std::bad_alloc();
    bool quiet = true;
    const auto check = [&](int status) {
        if (status == 0) return;
        const char* message = api.error(handle_);
        if (std::strstr(message, "remature end")) throw BadFile(CUT_SHORT);
        if (std::strstr(message, "Insufficient memory")) throw std::bad_alloc();
        if (!harmless(message, jpeg)) throw BadFile(std::string("damaged JPEG: ") + message);
        quiet = false;
    };
    const size_t size = jpeg.size + (empty(plain) ? 0 : TURBO_SLACK);
    // Only a crop needs the header read beforehand. It also bounds the output of a file whose size is in doubt.
    const bool whole = width(area) == width(plain) && height(area) == height(plain);
    if (!whole) check(api.header(handle_, jpeg.data, size));
    check(api.scale(handle_, {1, reduction}));
    check(api.crop(handle_, whole ? Region{} : Region{area.x0, area.y0, width(area), height(area)}));
    check(api.decompress(handle_, jpeg.data, size, reinterpret_cast<uint8_t*>(out), stride * int(sizeof(Pixel)), TJPF_RGBX));
    reusable_ = quiet;
    return quiet;
}

}  // namespace fastdl

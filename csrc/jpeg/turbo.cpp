#include "jpeg/turbo.h"

#include <dlfcn.h>

#include <cstring>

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

// By message: in some versions the error code still says "warning" after a fatal error.
bool harmless(const char* message) {
    for (const char* known : {"extraneous bytes before marker", "Invalid SOS parameters for sequential",
                              "unknown JFIF revision", "Unknown Adobe color transform", "bad ICC marker",
                              "Inconsistent progression sequence"})
        if (std::strstr(message, known)) return true;
    return false;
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

bool TurboDecoder::decode(ByteSpan jpeg, int reduction, Rect area, Pixel* out, int stride) {
    // A handle remembers the last file's tables, and would lend them to a file that lacks its own.
    reset();
    if (!(handle_ = api.init(TJINIT_DECOMPRESS))) throw std::bad_alloc();
    bool quiet = true;
    const auto check = [&](int status) {
        if (status == 0) return;
        const char* message = api.error(handle_);
        if (std::strstr(message, "remature end")) throw BadFile("the JPEG is cut short");
        if (!harmless(message)) throw BadFile(std::string("damaged JPEG: ") + message);
        quiet = false;
    };
    check(api.header(handle_, jpeg.data, jpeg.size));
    check(api.scale(handle_, {1, reduction}));
    check(api.crop(handle_, {area.x0, area.y0, width(area), height(area)}));
    check(api.decompress(handle_, jpeg.data, jpeg.size, reinterpret_cast<uint8_t*>(out), stride * int(sizeof(Pixel)), TJPF_RGBX));
    return quiet;
}

}  // namespace fastdl

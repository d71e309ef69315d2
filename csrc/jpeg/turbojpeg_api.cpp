// The TurboJPEG API, whose version 2 cannot crop.
#include "jpeg/decompressor.h"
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

class TurboJpeg final : public Decompressor {
public:
    TurboJpeg() {
        if (!handle_) throw std::bad_alloc();
    }
    ~TurboJpeg() override { api.destroy(handle_); }

    void run(ByteSpan jpeg, int reduction, Rect area, bool whole, Pixel* out, int stride, const Complain& complain) override {
        const auto check = [&](int status) {
            if (status) complain(api.error(handle_));
        };
        // Only a crop needs the header read beforehand. It also bounds the output of a file whose size is in doubt.
        if (!whole) check(api.header(handle_, jpeg.data, jpeg.size));
        check(api.scale(handle_, {1, reduction}));
        check(api.crop(handle_, whole ? Region{} : Region{area.x0, area.y0, width(area), height(area)}));
        check(api.decompress(handle_, jpeg.data, jpeg.size, reinterpret_cast<uint8_t*>(out), stride * int(sizeof(Pixel)), TJPF_RGBX));
    }

private:
    void* const handle_ = api.init(TJINIT_DECOMPRESS);
};

}  // namespace

MakeDecompressor find_turbojpeg_api(void* library) {
    const auto find = [library](const char* name, auto& function) { return find_function(library, name, function); };
    Api found;
    if (!(find("tj3Init", found.init) && find("tj3Destroy", found.destroy) && find("tj3GetErrorStr", found.error) &&
          find("tj3DecompressHeader", found.header) && find("tj3SetScalingFactor", found.scale) &&
          find("tj3SetCroppingRegion", found.crop) && find("tj3Decompress8", found.decompress)))
        return nullptr;
    api = found;
    return []() -> std::unique_ptr<Decompressor> { return std::make_unique<TurboJpeg>(); };
}

}  // namespace fastdl

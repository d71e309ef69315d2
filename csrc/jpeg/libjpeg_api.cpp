// The libjpeg API, which is the only one in the copy of libjpeg-turbo that Pillow brings.
#include <algorithm>
#include <csetjmp>
#include <cstddef>

#include "jpeg/decompressor.h"
#include "render/rect.h"

namespace fastdl {
namespace {

constexpr int JCS_EXT_RGBX = 7, JMSG_LENGTH_MAX = 200;

struct State;

// jpeg_error_mgr and jpeg_decompress_struct on 64-bit Unix, with names for only the fields that are used.
struct Errors {
    void (*error_exit)(State*);
    void (*emit_message)(State*, int);
    void (*output_message)(State*);
    void (*format_message)(State*, char*);
    char rest[136];
};

struct State {
    Errors* err;
    void *mem, *progress, *client_data;
    char unused_1[32];
    int out_color_space;
    unsigned scale_num, scale_denom;
    char unused_2[60];
    unsigned output_width, output_height;
    char rest[512];
};

// The library refuses a version or a size other than its own. Those two builds differ only past the fields above.
constexpr struct Abi {
    int version;
    size_t size;
} ABIS[] = {{62, 632}, {80, 656}};

struct Api {
    Errors* (*std_error)(Errors*);
    void (*create)(State*, int, size_t);
    void (*destroy)(State*);
    void (*mem_src)(State*, const uint8_t*, unsigned long);
    int (*read_header)(State*, int);
    int (*start)(State*);
    void (*crop)(State*, unsigned*, unsigned*);
    unsigned (*skip)(State*, unsigned);
    unsigned (*read)(State*, Pixel**, unsigned);
    int (*finish)(State*);
    void (*abort)(State*);
    Abi abi;
} api;

class LibJpeg final : public Decompressor {
public:
    ~LibJpeg() override { api_.destroy(&state_); }

    explicit LibJpeg(const Api& functions) : api_(functions) {
        state_.err = api_.std_error(&errors_), state_.client_data = this;
        errors_.output_message = keep_message;  // the library passes on only a file's first warning
        errors_.error_exit = [](State* state) {
            keep_message(state);
            std::longjmp(owner(state).on_error_, 1);
        };
    }

    bool create() {
        if (setjmp(on_error_)) return false;
        api_.create(&state_, api_.abi.version, api_.abi.size);
        return true;
    }

    void run(ByteSpan jpeg, int reduction, Rect area, bool, Pixel* out, int stride, const Complain& complain) override {
        message_[0] = 0;
        if (!setjmp(on_error_))
            if (!decode(jpeg, reduction, area, out, stride)) complain("its size or sampling is not what its header first gave");
        api_.abort(&state_);
        if (message_[0]) complain(message_);
    }

private:
    static LibJpeg& owner(State* state) { return *static_cast<LibJpeg*>(state->client_data); }
    static void keep_message(State* state) { state->err->format_message(state, owner(state).message_); }

    // An error jumps out of this, so nothing in it may need a destructor. False if `area` does not suit the image.
    bool decode(ByteSpan jpeg, int reduction, Rect area, Pixel* out, int stride) {
        api_.mem_src(&state_, jpeg.data, jpeg.size);
        api_.read_header(&state_, true);
        state_.out_color_space = JCS_EXT_RGBX, state_.scale_num = 1, state_.scale_denom = reduction;
        api_.start(&state_);
        unsigned left = area.x0, columns = width(area);
        if (left + columns > state_.output_width || area.y1 > int(state_.output_height)) return false;
        if (columns < state_.output_width) api_.crop(&state_, &left, &columns);
        if (int(left) != area.x0 || int(columns) != width(area)) return false;
        if (area.y0 && int(api_.skip(&state_, area.y0)) != area.y0) return false;

        constexpr int MOST_ROWS = 4;  // that one call gives
        for (int y = 0; y < height(area);) {
            Pixel* rows[MOST_ROWS];
            const int wanted = std::min(MOST_ROWS, height(area) - y);
            for (int i = 0; i < wanted; ++i) rows[i] = out + std::ptrdiff_t(y + i) * stride;
            const int got = api_.read(&state_, rows, wanted);
            if (!got) return false;
            y += got;
        }
        if (area.y1 == int(state_.output_height)) api_.finish(&state_);  // which finds stray data before the end marker
        return true;
    }

    const Api& api_;
    State state_{};
    Errors errors_;
    std::jmp_buf on_error_;
    char message_[JMSG_LENGTH_MAX];
};

}  // namespace

MakeDecompressor find_libjpeg_api(void* library) {
    const auto find = [library](const char* name, auto& function) { return find_function(library, name, function); };
    Api found;
    const bool is_version_3 = dlsym(library, "jpeg12_crop_scanline");
    if (!(is_version_3 && find("jpeg_std_error", found.std_error) && find("jpeg_CreateDecompress", found.create) &&
          find("jpeg_destroy_decompress", found.destroy) && find("jpeg_mem_src", found.mem_src) &&
          find("jpeg_read_header", found.read_header) && find("jpeg_start_decompress", found.start) &&
          find("jpeg_crop_scanline", found.crop) && find("jpeg_skip_scanlines", found.skip) &&
          find("jpeg_read_scanlines", found.read) && find("jpeg_finish_decompress", found.finish) &&
          find("jpeg_abort_decompress", found.abort)))
        return nullptr;
    for (const Abi& abi : ABIS) {
        found.abi = abi;
        if (sizeof(void*) != 8 || !LibJpeg(found).create()) continue;
        api = found;
        return []() -> std::unique_ptr<Decompressor> {
            auto made = std::make_unique<LibJpeg>(api);
            if (!made->create()) throw std::bad_alloc();
            return made;
        };
    }
    return nullptr;
}

}  // namespace fastdl

// The TurboJPEG 3 API, bound at run time so that building needs neither its header nor its library.
#pragma once

#include <string>

#include "jpeg/markers.h"
#include "render/kernels.h"

namespace fastdl {

// Takes the functions from a shared library or from those that it links. Call before any decoding.
bool bind_turbojpeg(const std::string& library);
bool turbojpeg_bound();

// One for each thread.
class TurboDecoder {
public:
    TurboDecoder() = default;
    TurboDecoder(const TurboDecoder&) = delete;
    ~TurboDecoder() { reset(); }

    // Decodes `area`, given in reduced pixels with its left edge on an MCU. Throws BadFile on damage.
    // Returns false after a harmless warning: libjpeg reports only a file's first, so it may hide another.
    bool decode(ByteSpan jpeg, int reduction, Rect area, Pixel* out, int stride);

private:
    void reset();

    void* handle_ = nullptr;
};

}  // namespace fastdl

// libjpeg-turbo 3, through either of its two APIs. They are bound at run time, so building needs no header or library.
#pragma once

#include <dlfcn.h>

#include <functional>
#include <memory>

#include "jpeg/layout.h"
#include "render/kernels.h"

namespace fastdl {

class Decompressor {
public:
    // Is given the library's error, or else its first warning. It must throw unless that is a harmless warning.
    using Complain = std::function<void(const char*)>;

    virtual ~Decompressor() = default;
    // `whole` vouches that `area` is all of the image.
    virtual void run(ByteSpan jpeg, int reduction, Rect area, bool whole, Pixel* out, int stride, const Complain& complain) = 0;
};

using MakeDecompressor = std::unique_ptr<Decompressor> (*)();

// Null unless the library, or one that it links, has the API.
MakeDecompressor find_turbojpeg_api(void* library);
MakeDecompressor find_libjpeg_api(void* library);

template <class Function>
bool find_function(void* library, const char* name, Function& function) {
    return (function = reinterpret_cast<Function>(dlsym(library, name))) != nullptr;
}

}  // namespace fastdl

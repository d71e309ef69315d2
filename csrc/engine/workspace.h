#pragma once

#include <deque>

#include "engine/image_file.h"
#include "engine/recipe.h"
#include "render/renderer.h"

namespace fastdl {

// One thread's scratch memory.
struct Workspace {
    struct Slot {
        ImageFile file;
        Buffer pixels;  // of a source that did not come from TurboJPEG
    };

    std::deque<Slot> slots;  // one for each source of a sample
    Draft draft;
    Regions regions;
    Renderer renderer;
};

}  // namespace fastdl

#pragma once

#include "engine/sample_sources.h"

namespace fastdl {

// One thread's scratch memory.
struct Workspace {
    SampleSources sources;
    Renderer renderer;
};

}  // namespace fastdl

#pragma once

#include "io/buffer.h"

namespace fastdl::points {

// One thread's memory for sampling. Nothing in it outlasts a call.
struct Scratch {
    Buffer tables[2], voxel_of, per_voxel, marks, ranked, spare, coord;
};

inline Scratch& scratch() {
    static thread_local Scratch own;
    return own;
}

}  // namespace fastdl::points

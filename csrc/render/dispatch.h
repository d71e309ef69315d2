#pragma once

#include <vector>

#include "render/kernels.h"

namespace fastdl {

// The kernels that this CPU can run, fastest first. The scalar reference is last.
inline std::vector<const Kernels*> usable_kernels() {
    std::vector<const Kernels*> usable;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        usable.push_back(&avx512_kernels);
    if (__builtin_cpu_supports("avx2")) usable.push_back(&avx2_kernels);
#endif
    usable.push_back(&baseline_kernels);
    usable.push_back(&scalar_kernels);
    return usable;
}

}  // namespace fastdl

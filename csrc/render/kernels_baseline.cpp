#include "render/kernels_simd.h"

const fastdl::Kernels fastdl::baseline_kernels = fastdl::simd_kernels("baseline");

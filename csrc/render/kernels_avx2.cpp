#include "render/kernels_simd.h"

const fastdl::Kernels fastdl::avx2_kernels = fastdl::simd_kernels("avx2");

#include "render/kernels_simd.h"

const fastdl::Kernels fastdl::avx512_kernels = fastdl::simd_kernels("avx512");

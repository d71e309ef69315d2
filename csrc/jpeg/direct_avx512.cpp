#include "jpeg/direct_simd.h"

const fastdl::DirectKernels fastdl::avx512_direct_kernels = fastdl::direct_kernels("avx512");

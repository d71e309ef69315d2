#include "jpeg/direct_simd.h"

const fastdl::DirectKernels fastdl::avx2_direct_kernels = fastdl::direct_kernels("avx2");

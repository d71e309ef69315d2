// Stands for libcuda, to try how fastdl calls it. The definitions must fit the real cuda.h's declarations.
// Its "kernels" are the very text that NVRTC gets, entry points included, compiled for the host.
#include <cuda.h>
#include <dlfcn.h>

#include <cstring>

struct Index {
    unsigned x;
} blockIdx, threadIdx;
#define __global__
#define __launch_bounds__(threads)
#include "kernels.h"

static int context, pushed;
static const CUstream STREAM = reinterpret_cast<CUstream>(0x7f1234567890);

static CUresult verdict(bool right) { return right ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

CUresult cuInit(unsigned flags) { return verdict(flags == 0); }
CUresult cuGetErrorString(CUresult, const char** text) { return *text = "invalid argument", CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = 100 + ordinal, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice device) { return *out = CUcontext(&context), verdict(device == 103); }
CUresult cuCtxPushCurrent(CUcontext given) { return verdict(given == CUcontext(&context) && !pushed++); }
CUresult cuCtxPopCurrent(CUcontext*) { return verdict(!--pushed); }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    Dl_info self;
    dladdr(&context, &self);
    *module = CUmodule(dlopen(self.dli_fname, RTLD_NOW));
    return verdict(pushed && !std::memcmp(image, "\177ELF", 4));
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    return verdict((*function = CUfunction(dlsym(module, name))));
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads, unsigned block_y,
                        unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters, void** extra) {
    if (!pushed || !blocks || grid_y * grid_z * block_y * block_z != 1 || shared_bytes || stream != STREAM || extra) return verdict(false);
    const auto kernel = reinterpret_cast<void (*)(void*, void*, int)>(function);
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x)
            kernel(*static_cast<void**>(parameters[0]), *static_cast<void**>(parameters[1]), *static_cast<int*>(parameters[2]));
    return CUDA_SUCCESS;
}

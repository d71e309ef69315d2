// The functions that CUDA launches. Only NVRTC reads this file, after tasks.h.
#pragma once

#define FASTDL_ENTRY(Task)                                                                                       \
    extern "C" __global__ void __launch_bounds__(fastdl::gpu::BLOCK_THREADS)                                          \
        Task(const fastdl::gpu::Task* __restrict__ tasks, const int* __restrict__ first_blocks, int count) {          \
        fastdl::gpu::run_thread(tasks, first_blocks, count, int(blockIdx.x), int(threadIdx.x));                       \
    }

FASTDL_KERNELS(FASTDL_ENTRY)

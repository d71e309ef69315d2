// Turns staged samples into tasks, and those into launches.
#pragma once

#include <cstdint>

#include "gpu/staged.h"

namespace fastdl::gpu {

// Where the kernels will find things. Each but `decoded` is aligned to 16 bytes.
struct Addresses {
    uintptr_t upload = 0, scratch = 0, output = 0;
    std::vector<uintptr_t> decoded;  // for each coded source, in order
};

struct Launch {
    int kernel;  // in the order of FASTDL_KERNELS
    uintptr_t tasks, first_blocks;
    int count, blocks;
};

struct Schedule {
    size_t upload_size, scratch_size;
    std::vector<Launch> launches;
};

// Fills `upload` with all that must be copied to `addresses.upload` before the launches.
// Without `upload` it only measures, and needs no addresses.
Schedule make_schedule(const StagedSample* samples, size_t count, const Addresses& addresses, uint8_t* upload);

// Runs a launch's threads one after another. Its addresses must be the host's.
void launch_on_host(const Launch& launch);

}  // namespace fastdl::gpu

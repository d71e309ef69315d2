// What the CPU's threads leave for the GPU: each sample's plan and regions, and the bytes of its sources.
#pragma once

#include <memory>
#include <vector>

#include "jpeg/markers.h"
#include "render/regions.h"
// The order matters.
#include "render/levels.h"
#include "gpu/tasks.h"

namespace fastdl::gpu {

struct StagedSource {
    std::unique_ptr<uint8_t[]> bytes;  // none if nothing of the source is seen
    size_t size = 0;
    bool coded = false;  // a JPEG; otherwise packed RGB
    Unpack unpack{};     // but for its addresses
};

struct StagedSample {
    Sample counts;
    std::vector<Stage> stages;
    std::vector<Tile> tiles;
    Regions regions;
    std::vector<StagedSource> sources;
    Output output;
    long long slot;  // its offset in the batch

    SamplePlan plan() const { return {counts, nullptr, stages.data(), tiles.data()}; }
};

}  // namespace fastdl::gpu

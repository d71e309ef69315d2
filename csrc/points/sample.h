// A sample is first chosen, from coordinates alone, and then written. Colours are computed only for the chosen rows.
#pragma once

#include "points/cloud.h"
#include "points/voxels.h"

namespace fastdl::points {

struct Sampling {
    double voxel_size = 0;  // 0 keeps every point
    size_t limit = MAX_POINTS;
    bool random_centre = false, shuffle = false;
    bool pointcept = false;  // the grid is anchored at the origin, and the sample is centred in x and y
};

// Packed rows. `cells` may be null.
struct Destination {
    float *coord, *feat;
    int64_t *label, *cells;
};

class Sample {
public:
    // The cloud must outlive it. Both constructors throw std::invalid_argument for a bad cloud.
    Sample(const Cloud& cloud, const std::vector<Step>& coord_steps, const std::vector<Step>& colour_steps,
           const Sampling& sampling, uint64_t key);
    Sample(const Cloud& cloud, std::vector<uint32_t> rows);

    size_t size() const { return rows_.size(); }
    void write(const Destination& into) const;

private:
    void crop(const Sampling& sampling, uint64_t key);

    const Cloud& cloud_;
    View coord_, colour_;
    std::optional<Grid> grid_;
    bool centred_ = false;
    std::vector<uint32_t> rows_;
};

}  // namespace fastdl::points

#pragma once

#include <atomic>
#include <memory>

#include "points/columns.h"

namespace fastdl::points {

constexpr size_t MAX_POINTS = 0x7fffffff;  // offsets are int32

struct Survey {
    Bounds coord, colour;
};

// The arrays of one room. Without features and labels (a width of 0), it can only be grouped.
class Cloud {
public:
    Cloud(Columns coord, Columns feat, Columns label, std::shared_ptr<void> owner)
        : coord(coord), feat(feat), label(label), owner_(std::move(owner)) {}
    ~Cloud() { delete survey_.load(); }

    size_t size() const { return coord.rows; }
    // Looks at every point, the first time only. Throws std::invalid_argument, naming a point that is bad.
    const Survey& survey() const;

    const Columns coord, feat, label;

private:
    std::shared_ptr<void> owner_;
    mutable std::atomic<Survey*> survey_{nullptr};  // no lock, which a forked child could inherit closed
};

}  // namespace fastdl::points

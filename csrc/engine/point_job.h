// Samples rooms into one batch, where they lie end to end.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/work_queue.h"
#include "io/mapping.h"
#include "points/sample.h"

namespace fastdl {

struct PointOrder {
    std::shared_ptr<const points::Cloud> cloud;
    std::vector<std::shared_ptr<Mapping>> files;  // that the cloud lies in
    std::vector<points::Step> coord_steps, colour_steps;
    uint64_t key;
};

// A sample's place is known only when all before it have been chosen. No thread waits for that: the one that
// chooses the last of them goes on to write it.
class PointJob : public Job {
public:
    // Thread time so far, in seconds.
    struct Spent {
        double surveying = 0, sampling = 0;
    };

    // The clouds have `width` features, and the batch has room for every sample at its largest.
    // `sizes` gets each sample's count of points, which is 0 if it cannot be chosen.
    PointJob(std::vector<PointOrder> orders, points::Sampling sampling, points::Destination batch, size_t width,
             int64_t* sizes, std::shared_ptr<void> owner);

    // For each sample, once the job has ended. The cause is empty if memory ran out.
    const std::vector<std::optional<std::string>>& failures() const { return failures_; }
    Spent spent();

private:
    void run(int sample, Workspace&) override;
    template <class Action>
    void attempt(size_t sample, double Spent::*account, Action action);

    const std::vector<PointOrder> orders_;
    const points::Sampling sampling_;
    const points::Destination batch_;
    const size_t width_;
    int64_t* const sizes_;
    const std::shared_ptr<void> owner_;

    std::vector<std::optional<points::Sample>> samples_;
    std::vector<std::optional<std::string>> failures_;

    std::mutex placing_;  // guards what follows
    std::vector<bool> chosen_;
    size_t placed_ = 0, next_row_ = 0;
    Spent spent_;
};

}  // namespace fastdl

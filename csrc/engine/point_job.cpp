#include "engine/point_job.h"

#include <stdexcept>

namespace fastdl {

PointJob::PointJob(std::vector<PointOrder> orders, points::Sampling sampling, points::Destination batch, size_t width,
                   int64_t* sizes, std::shared_ptr<void> owner)
    : Job(int(orders.size())), orders_(std::move(orders)), sampling_(sampling), batch_(batch), width_(width),
      sizes_(sizes), owner_(std::move(owner)), samples_(orders_.size()), failures_(orders_.size()), chosen_(orders_.size()) {}

PointJob::Spent PointJob::spent() {
    const std::lock_guard lock(placing_);
    return spent_;
}

template <class Action>
void PointJob::attempt(size_t sample, double Spent::*account, Action action) {
    if (failures_[sample]) return;
    const auto start = std::chrono::steady_clock::now();
    try {
        action();
    } catch (const std::bad_alloc&) {
        failures_[sample].emplace();
    } catch (const std::exception& error) {
        failures_[sample] = error.what();
    }
    const std::lock_guard lock(placing_);
    spent_.*account += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void PointJob::run(int sample, Workspace&) {
    const PointOrder& order = orders_[sample];
    attempt(sample, &Spent::surveying, [&] {
        for (const auto& file : order.files)
            if (file->has_shrunk()) throw std::runtime_error("it shrank while being read");
        order.cloud->survey();
    });
    attempt(sample, &Spent::sampling, [&] {
        samples_[sample].emplace(*order.cloud, order.coord_steps, order.colour_steps, sampling_, order.key);
    });
    sizes_[sample] = samples_[sample] ? int64_t(samples_[sample]->size()) : 0;

    std::unique_lock lock(placing_);
    chosen_[sample] = true;
    while (placed_ < chosen_.size() && chosen_[placed_]) {
        const size_t ready = placed_++, row = next_row_;
        next_row_ += sizes_[ready];
        lock.unlock();
        attempt(ready, &Spent::sampling, [&] {
            samples_[ready]->write({batch_.coord + 3 * row, batch_.feat + width_ * row, batch_.label + row,
                                    batch_.cells ? batch_.cells + 3 * row : nullptr});
        });
        samples_[ready].reset();
        lock.lock();
    }
}

}  // namespace fastdl

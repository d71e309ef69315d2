#include "engine/work_queue.h"

#include <algorithm>
#include <utility>

namespace fastdl {

bool Job::run_next(Workspace& workspace) {
    std::unique_lock lock(mutex_);
    if (started_ == count_) return false;
    const int sample = started_++;
    lock.unlock();
    run(sample, workspace);
    lock.lock();
    if (++finished_ == count_) ended_.notify_all();
    return true;
}

void Job::cancel() {
    const std::lock_guard lock(mutex_);
    count_ = started_;
    ended_.notify_all();
}

bool Job::wait(std::chrono::duration<double> time) {
    std::unique_lock lock(mutex_);
    return ended_.wait_for(lock, time, [this] { return finished_ == count_; });
}

void WorkQueue::want(int threads) {
    const std::lock_guard lock(mutex_);
    wanted_ = std::max(wanted_, threads);
}

int WorkQueue::submit(std::shared_ptr<Job> job) {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    changed_.notify_all();
    return wanted_ - std::exchange(working_, wanted_);
}

// A job's destructor may need the interpreter's lock, so no job is let go under `mutex_`.
void WorkQueue::work(std::chrono::duration<double> patience) {
    Workspace workspace;
    for (std::shared_ptr<Job> spent;;) {
        std::shared_ptr<Job> job;
        {
            std::unique_lock lock(mutex_);
            if (spent) {
                if (!jobs_.empty() && jobs_.front() == spent) jobs_.pop_front();
                lock.unlock();
                spent.reset();
                lock.lock();
            }
            if (!changed_.wait_for(lock, patience, [this] { return closed_ || !jobs_.empty(); }) || closed_) {
                --working_;
                return;
            }
            job = jobs_.front();
        }
        if (!job->run_next(workspace)) spent = std::move(job);
    }
}

void WorkQueue::close() {
    std::deque<std::shared_ptr<Job>> dropped;
    const std::lock_guard lock(mutex_);
    closed_ = true;
    dropped.swap(jobs_);
    changed_.notify_all();
}

}  // namespace fastdl

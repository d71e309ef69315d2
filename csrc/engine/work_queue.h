// Shares the samples of jobs among threads, oldest job first. The threads are the caller's.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "engine/workspace.h"

namespace fastdl {

class Job {
public:
    explicit Job(int count) : count_(count) {}
    virtual ~Job() = default;

    // Runs one sample that nobody has started. False if there is none.
    bool run_next(Workspace& workspace);
    // Samples that have not started never will.
    void cancel();
    // Whether every sample has ended, or been cancelled, within the time.
    bool wait(std::chrono::duration<double> time);

protected:
    // Must not throw.
    virtual void run(int sample, Workspace& workspace) = 0;

private:
    std::mutex mutex_;
    std::condition_variable ended_;
    int count_, started_ = 0, finished_ = 0;
};

class WorkQueue {
public:
    explicit WorkQueue(int threads) : wanted_(threads) {}

    // No fewer than before.
    void want(int threads);
    // Returns how many new threads the caller must send into work().
    int submit(std::shared_ptr<Job> job);
    // Returns once there has been no job for `patience`, or at once after close().
    void work(std::chrono::duration<double> patience);
    // Each thread leaves after the sample that it is on.
    void close();

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::shared_ptr<Job>> jobs_;
    int wanted_, working_ = 0;
    bool closed_ = false;
};

}  // namespace fastdl

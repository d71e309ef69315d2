#include "io/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <ctime>
#include <system_error>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

namespace fastdl {
namespace {

BadFile system_failure(int error) { return BadFile(std::generic_category().message(error), error); }

int64_t nanoseconds(timespec t) { return int64_t(uint64_t(t.tv_sec) * 1'000'000'000 + t.tv_nsec); }

// The change time is included because tools can set the modification time back.
Stamp make_stamp(const struct stat& s) {
    uint64_t hash = 0;
    for (uint64_t field : {uint64_t(s.st_ino), uint64_t(s.st_size), uint64_t(nanoseconds(s.st_mtim)),
                           uint64_t(nanoseconds(s.st_ctim))}) {
        hash = (hash ^ field) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 29;
    }
    timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const int64_t tick = s.st_ctim.tv_nsec ? 20'000'000 : 2'000'000'000;  // some file systems keep whole seconds
    return {hash | 1ULL << 63, std::abs(nanoseconds(now) - nanoseconds(s.st_ctim)) > tick};
}

}  // namespace

Stamp stamp_of(const std::string& path) {
    struct stat status;
    if (stat(path.c_str(), &status) == 0) return make_stamp(status);
    return {0, errno == ENOENT || errno == ENOTDIR};
}

File::File(const std::string& path, size_t max_size) {
    descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a pipe would block forever
    if (descriptor_ < 0) throw system_failure(errno);
    try {
        if (fstat(descriptor_, &status_) != 0) throw system_failure(errno);
        if (!S_ISREG(status_.st_mode)) throw RefusedFile("not a regular file");
        if (size() > max_size) throw RefusedFile("larger than the limit of " + std::to_string(max_size >> 20) + " MiB");
        stamp_ = make_stamp(status_);
    } catch (...) {
        close(descriptor_);
        throw;
    }
}

File::~File() {
    if (!preloaded_) close(descriptor_);
}

void File::preload() {
    std::unique_ptr<char[]> bytes(new char[size()]);
    read(0, size(), bytes.get());
    preloaded_ = std::move(bytes);
    close(descriptor_);
}

void File::read(size_t offset, size_t count, void* into) const {
    if (preloaded_ && count <= size() && offset <= size() - count) return void(std::memcpy(into, &preloaded_[offset], count));
    if (preloaded_) throw BadFile("it shrank while being read");
    for (size_t done = 0; done < count;) {
        const ssize_t got = pread(descriptor_, static_cast<char*>(into) + done, count - done, off_t(offset + done));
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) throw system_failure(errno);
        if (got == 0) throw BadFile("it shrank while being read");
        done += size_t(got);
    }
}

}  // namespace fastdl

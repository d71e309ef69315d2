#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

namespace fastdl {

// A fault in the user's data. The message gives the cause; the caller adds the file's name.
struct BadFile : std::runtime_error {
    explicit BadFile(const std::string& cause, int error = 0) : std::runtime_error(cause), error(error) {}
    int error;  // errno, if the system refused the file
};

// One that no other decoder may try, since it would hang or take too long.
struct RefusedFile : BadFile {
    using BadFile::BadFile;
};

// Identifies one version of one file.
struct Stamp {
    uint64_t hash = 0;  // never 0 for a file that exists
    // False while another write could land in the same clock tick, and so keep the same stamp.
    bool settled = true;
};

Stamp stamp_of(const std::string& path);

// A regular file, opened for reading. Every failure is a BadFile.
class File {
public:
    File(const std::string& path, size_t max_size);
    File(const File&) = delete;
    ~File();

    size_t size() const { return size_t(status_.st_size); }
    Stamp stamp() const { return stamp_; }
    void read(size_t offset, size_t count, void* into) const;
    // Reads it all now and closes it, so that `read` never waits.
    void preload();

private:
    int descriptor_;
    struct stat status_;
    Stamp stamp_;
    std::unique_ptr<char[]> preloaded_;
};

}  // namespace fastdl

#pragma once

#include <sys/stat.h>

#include <string>

namespace fastdl {

// A whole file, mapped for reading. Unlike Python's, it keeps no descriptor, of which a process has only 1,024 or so.
class Mapping {
public:
    // Throws BadFile.
    explicit Mapping(std::string path);
    Mapping(const Mapping&) = delete;
    ~Mapping();

    const char* data() const { return static_cast<const char*>(data_); }
    size_t size() const { return size_t(status_.st_size); }
    // Whether the file has been cut short since, so that reading its end would kill the process.
    bool has_shrunk() const;

private:
    std::string path_;
    struct stat status_;
    void* data_;
};

}  // namespace fastdl

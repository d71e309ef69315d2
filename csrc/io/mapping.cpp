#include "io/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "io/file.h"

namespace fastdl {

Mapping::Mapping(std::string path) : path_(std::move(path)), data_(MAP_FAILED) {
    const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor >= 0 && fstat(descriptor, &status_) == 0) data_ = mmap(nullptr, size(), PROT_READ, MAP_SHARED, descriptor, 0);
    const int error = errno;
    if (descriptor >= 0) close(descriptor);
    if (data_ == MAP_FAILED) throw BadFile(std::generic_category().message(error), error);
}

Mapping::~Mapping() { munmap(data_, size()); }

bool Mapping::has_shrunk() const {
    struct stat now;
    return stat(path_.c_str(), &now) == 0 && now.st_dev == status_.st_dev && now.st_ino == status_.st_ino &&
           now.st_size < status_.st_size;
}

}  // namespace fastdl

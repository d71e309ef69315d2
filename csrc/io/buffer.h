#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <new>
#include <utility>

namespace fastdl {

// Scratch memory that is reused from sample to sample. It is mapped rather than taken from
// malloc, whose per-thread arenas would keep it after the thread has gone.
class Buffer {
public:
    Buffer() = default;
    Buffer(Buffer&& other) noexcept
        : data_(std::exchange(other.data_, nullptr)), capacity_(std::exchange(other.capacity_, 0)) {}
    ~Buffer() { release(); }

    // Room for `count` items. Earlier contents and pointers are void.
    template <class T>
    T* take(size_t count) {
        const size_t bytes = count * sizeof(T);
#ifdef __SANITIZE_ADDRESS__
        release();  // an exact size, so that the sanitizer sees overruns
        data_ = std::malloc(capacity_ = bytes);
#else
        if (bytes > capacity_ || !data_) {
            release();
            const size_t room = bytes + bytes / 2 + 4096;  // pages cost nothing until they are touched
            void* mapped = mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (mapped == MAP_FAILED) throw std::bad_alloc();
            data_ = mapped;
            capacity_ = room;
        }
#endif
        return static_cast<T*>(data_);
    }

    // Gives the memory that `inside` points into to `other`, and takes that one's. False if it is not this buffer's.
    bool trade(const void* inside, Buffer& other) {
        if (reinterpret_cast<uintptr_t>(inside) - reinterpret_cast<uintptr_t>(data_) >= capacity_) return false;
        std::swap(data_, other.data_), std::swap(capacity_, other.capacity_);
        return true;
    }

private:
    void release() {
#ifdef __SANITIZE_ADDRESS__
        std::free(data_);
#else
        if (data_) munmap(data_, capacity_);
#endif
        data_ = nullptr;
        capacity_ = 0;
    }

    void* data_ = nullptr;
    size_t capacity_ = 0;
};

}  // namespace fastdl

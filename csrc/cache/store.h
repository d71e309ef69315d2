// Records in one file that threads, processes and later runs share. Any trouble with it is only a miss.
//
// The file only grows, and a record never changes. A writer reserves room under a lock, writes the record,
// and then points a slot of a hash table at it. Each record carries its key and a checksum, so neither a
// killed writer nor a damaged file can give wrong bytes. Writes do not go through the mapping, where a
// full disk would be a signal.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "cache/digest.h"
#include "jpeg/markers.h"

namespace fastdl {

struct Key {
    uint64_t first, second;
};

class Store {
public:
    // Creates the file if it can. It may grow to `capacity` bytes. `owner` lives as long as the store.
    Store(std::string path, uint64_t capacity, std::shared_ptr<void> owner = nullptr);
    Store(const Store&) = delete;
    ~Store();

    // Copies the record, and checks it every time.
    bool find(Key key, std::vector<uint8_t>& into) const;
    // The record where it lies, aligned to 64 bytes and checked on first use; null if absent.
    ByteSpan view(Key key) const;
    // The record is `head`, then `body`. It replaces any other of that key.
    bool add(Key key, ByteSpan head, ByteSpan body = {});

    // Whether making a record of this size is worth the work.
    bool has_room(uint64_t bytes) const;
    // Lowers the capacity for now, and forgets that a write has failed.
    void limit_to(uint64_t bytes);
    uint64_t size() const;

private:
    struct Header;
    struct Place {
        uint64_t slot = 0, record = 0;  // offsets in the file, or 0
        int level = 0;                  // where there is no slot: the table that is missing
    };

    Place locate(Key key, Header& header) const;
    uint64_t reserve(uint64_t bytes);
    bool publish(Key key, uint64_t record);

    const std::string path_;
    const uint64_t capacity_;
    const std::shared_ptr<void> owner_;
    int descriptor_;
    bool writable_ = true;
    std::atomic<uint64_t> limit_;
    mutable std::atomic<uint8_t*> mapping_{nullptr};
    mutable std::atomic<std::atomic<uint64_t>*> checked_{nullptr};
};

// The store of seek indices, or null. One that has been replaced stays valid.
Store* seek_store();
void set_seek_store(std::shared_ptr<Store> store);

}  // namespace fastdl

#include "cache/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace fastdl {
namespace {

// The file starts with a directory of tables, each eight times the last. A key lies in the first table whose
// bucket had a free slot. A slot is a record's offset in units of ALIGNMENT, under some bits of its key.
constexpr int LEVELS = 6, WAYS = 8, OFFSET_BITS = 40;
constexpr uint64_t ALIGNMENT = 64, CHECKED_SLOTS = 1 << 22;

struct TableEntry {
    uint64_t offset, check;
};

uint64_t buckets(int level) { return uint64_t(1024) << 3 * level; }
uint64_t table_check(int level, uint64_t offset) { return digest({level, int64_t(offset)}); }
uint64_t tag_of(Key key) { return digest({int64_t(key.second), int64_t(key.first)}) >> OFFSET_BITS; }
uint64_t aligned(uint64_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

bool get(int file, uint64_t offset, void* into, size_t size) { return pread(file, into, size, off_t(offset)) == ssize_t(size); }
bool put(int file, uint64_t offset, const void* from, size_t size) {
    return !size || pwrite(file, from, size, off_t(offset)) == ssize_t(size);
}

// A descriptor of its own makes the lock hold among threads and forked processes too. It gives up
// rather than wait for a process that has been stopped.
class Lock {
public:
    Lock(const std::string& path, int same_as) : descriptor_(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK)) {
        struct stat ours, theirs;
        if (fstat(descriptor_, &ours) || fstat(same_as, &theirs) || ours.st_ino != theirs.st_ino) return;
        for (unsigned pause = 20; !(held = flock(descriptor_, LOCK_EX | LOCK_NB) == 0); pause *= 2) {
            if (errno != EWOULDBLOCK || pause > 200'000) return;
            usleep(pause);
        }
    }
    ~Lock() {
        if (held) flock(descriptor_, LOCK_UN);  // a forked child may share the descriptor
        if (descriptor_ >= 0) close(descriptor_);
    }

    bool held = false;

private:
    const int descriptor_;
};

template <class T>
T* map_once(std::atomic<T*>& known, size_t size, int protection, int flags, int file) {
    T* current = known.load();
    if (current) return current;
    void* mapped = mmap(nullptr, size, protection, flags, file, 0);
    if (mapped == MAP_FAILED) return nullptr;
    if (known.compare_exchange_strong(current, static_cast<T*>(mapped))) return static_cast<T*>(mapped);
    munmap(mapped, size);
    return current;
}

std::atomic<Store*> current_seek_store{nullptr};

}  // namespace

struct Store::Header {
    Key key;
    uint64_t head_size, size, checksum, spare[3];

    uint64_t sum_of(const uint8_t* head, const uint8_t* body) const {
        return digest(body, size - head_size, digest(head, head_size, stirred(key.first, key.second)));
    }
    bool fits(uint64_t offset, uint64_t end) const {
        return head_size <= size && size <= end && offset + sizeof(Header) + size <= end;
    }
    bool describes(const uint8_t* bytes) const { return sum_of(bytes, bytes + head_size) == checksum; }
};

Store::Store(std::string path, uint64_t capacity, std::shared_ptr<void> owner)
    : path_(std::move(path)), capacity_(std::min(capacity, ALIGNMENT << OFFSET_BITS)), owner_(std::move(owner)), limit_(capacity_) {
    descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600);
    if (descriptor_ < 0) descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), writable_ = false;
}

Store::~Store() {
    if (mapping_) munmap(mapping_, capacity_);
    if (checked_) munmap(checked_, CHECKED_SLOTS * sizeof(uint64_t));
    if (descriptor_ >= 0) close(descriptor_);
}

uint64_t Store::size() const {
    struct stat status;
    return fstat(descriptor_, &status) ? 0 : uint64_t(status.st_size);
}

bool Store::has_room(uint64_t bytes) const { return writable_ && size() + aligned(bytes) + sizeof(Header) <= limit_; }

void Store::limit_to(uint64_t bytes) { limit_ = std::min(bytes, capacity_); }

// The key's slot and record, or else a free slot.
Store::Place Store::locate(Key key, Header& header) const {
    TableEntry tables[LEVELS];
    if (!get(descriptor_, 0, tables, sizeof tables)) return {};
    const uint64_t tag = tag_of(key), spread = digest({int64_t(key.first), int64_t(key.second)});
    for (int level = 0; level < LEVELS; ++level) {
        uint64_t slots[WAYS];
        const uint64_t bucket = tables[level].offset + spread % buckets(level) * sizeof slots;
        if (tables[level].check != table_check(level, tables[level].offset) || !get(descriptor_, bucket, slots, sizeof slots))
            return {0, 0, level};
        for (int way = 0; way < WAYS; ++way) {
            const uint64_t slot = bucket + way * sizeof(uint64_t), record = slots[way] % (1ULL << OFFSET_BITS) * ALIGNMENT;
            if (!slots[way]) return {slot, 0, level};
            if (slots[way] >> OFFSET_BITS == tag && get(descriptor_, record, &header, sizeof header) &&
                header.key.first == key.first && header.key.second == key.second)
                return {slot, record, level};
        }
    }
    return {0, 0, LEVELS};
}

bool Store::find(Key key, std::vector<uint8_t>& into) const {
    Header header;
    const uint64_t record = locate(key, header).record;
    if (!record || !header.fits(record, size()) || header.size >> 30) return false;
    into.resize(header.size);
    return get(descriptor_, record + sizeof header, into.data(), into.size()) && header.describes(into.data());
}

ByteSpan Store::view(Key key) const {
    Header header;
    const uint64_t record = locate(key, header).record;
    if (!record || !header.fits(record, std::min(size(), capacity_))) return {};
    const uint8_t* file = map_once(mapping_, capacity_, PROT_READ, MAP_SHARED, descriptor_);
    // Shared with forked workers. Losing an entry costs only another check.
    auto* checked = map_once(checked_, CHECKED_SLOTS * sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);
    if (!file || !checked) return {};
    const uint8_t* bytes = file + record + sizeof header;
    const uint64_t mark = digest({int64_t(record), int64_t(header.size), int64_t(header.checksum)});
    // Neighbouring records get neighbouring entries, so a small store touches few pages.
    std::atomic<uint64_t>& entry = checked[(record >> 12) % CHECKED_SLOTS];
    if (entry.load(std::memory_order_relaxed) != mark) {
        if (!header.describes(bytes)) return {};
        entry.store(mark, std::memory_order_relaxed);
    }
    return {bytes, header.size};
}

// Under the lock. Returns 0 if there is no room.
uint64_t Store::reserve(uint64_t bytes) {
    const uint64_t offset = aligned(std::max<uint64_t>(size(), LEVELS * sizeof(TableEntry))), end = offset + aligned(bytes);
    return end <= limit_ && ftruncate(descriptor_, off_t(end)) == 0 ? offset : 0;
}

bool Store::publish(Key key, uint64_t record) {
    const Lock lock(path_, descriptor_);
    if (!lock.held) return false;
    Header header;
    Place place = locate(key, header);
    if (!place.slot && place.level < LEVELS) {
        const uint64_t offset = reserve(buckets(place.level) * WAYS * sizeof(uint64_t));
        const TableEntry table{offset, table_check(place.level, offset)};
        if (offset && put(descriptor_, place.level * sizeof table, &table, sizeof table)) place = locate(key, header);
    }
    const uint64_t slot = tag_of(key) << OFFSET_BITS | record / ALIGNMENT;
    return place.slot && put(descriptor_, place.slot, &slot, sizeof slot);
}

bool Store::add(Key key, ByteSpan head, ByteSpan body) {
    Header header{key, head.size, head.size + body.size, 0, {}};
    if (!has_room(header.size)) return false;
    header.checksum = header.sum_of(head.data, body.data);
    uint64_t record = 0;
    if (const Lock lock(path_, descriptor_); lock.held) record = reserve(sizeof header + header.size);
    const uint64_t start = record + sizeof header;
    const bool done = record && put(descriptor_, record, &header, sizeof header) && put(descriptor_, start, head.data, head.size) &&
                      put(descriptor_, start + head.size, body.data, body.size) && publish(key, record);
    if (!done) limit_ = 0;  // the next would fail too, after work wasted on making it
    return done;
}

Store* seek_store() { return current_seek_store.load(); }

void set_seek_store(std::shared_ptr<Store> store) {
    current_seek_store = store.get();
    new std::shared_ptr<Store>(std::move(store));  // never freed, since threads may be inside it
}

}  // namespace fastdl

// One version of one file's records in a store of decoded pixels.
#pragma once

#include <optional>

#include "engine/render_order.h"

namespace fastdl {

struct Fitted {
    View view{};
    Grid grid;
};

class CachedFile {
public:
    CachedFile() = default;
    CachedFile(const RenderOrder& order, const Input& input, Stamp stamp)
        : store_(stamp.settled && stamp.hash ? input.cache : nullptr),
          name_(store_ ? digest(input.path.data(), input.path.size(), order.upright) : 0),
          stamp_(stamp.hash) {}

    std::optional<Size> size() const {
        std::vector<uint8_t> bytes;
        Size size;
        if (!store_ || !store_->find(key(0), bytes) || bytes.size() != sizeof size) return {};
        std::memcpy(static_cast<void*>(&size), bytes.data(), sizeof size);
        return size;
    }

    std::optional<Fitted> find(uint64_t form) const {
        const ByteSpan record = store_ ? store_->view(key(form)) : ByteSpan{};
        if (record.size < sizeof(Head)) return {};
        const Head& head = *reinterpret_cast<const Head*>(record.data);
        return Fitted{{reinterpret_cast<const Pixel*>(&head + 1), head.stride, head.area}, head.grid};
    }

    bool has_room(Rect area) const { return store_ && store_->has_room(sizeof(Pixel) * padded(width(area)) * height(area) + 4096); }

    void keep(uint64_t form, Size size, const Fitted& fitted) const {
        const View& view = fitted.view;
        const Head head{view.stride, view.area, fitted.grid, {}};
        const size_t count = view.stride * (height(view.area) - 1) + width(view.area);
        if (store_->add(key(form), bytes_of(&head, 1), bytes_of(view.pixels, count))) store_->add(key(0), bytes_of(&size, 1));
    }

private:
    struct Head {
        long long stride;
        Rect area;
        Grid grid;
        int spare[7];  // keeps the pixels aligned
    };

    template <class T>
    static ByteSpan bytes_of(const T* items, size_t count) {
        return {reinterpret_cast<const uint8_t*>(items), count * sizeof(T)};
    }
    Key key(uint64_t form) const { return {name_, stirred(stamp_, form)}; }

    Store* store_ = nullptr;
    uint64_t name_ = 0, stamp_ = 0;
};

}  // namespace fastdl

// The taps of a run of output pixels along one axis.
#pragma once

#include <tuple>
#include <type_traits>
#include <vector>

#include "render/rect.h"

namespace fastdl {

// Pillow's weights cost as much as filtering a small image, so they are kept while images have one size.
class AxisTaps {
public:
    template <class T>  // Taps or PillowTaps
    void cover(const Resample& stage, int axis, int begin, int end) {
        const Rect tiles = stage.bounds;
        const Inputs inputs{stage.filter, stage.exact[4 * axis], stage.exact[3 * axis + 2], axis ? tiles.y0 : tiles.x0,
                            axis ? tiles.y1 : tiles.x1};
        if (std::is_same_v<T, PillowTaps> && inputs == inputs_) {
            if (begin_ <= begin && end <= end_) return;
            begin = std::min(begin, begin_), end = std::max(end, end_);
        }
        inputs_ = NONE;  // in case there is no memory
        count_ = T::at(stage, axis, begin).count;
        firsts_.resize(end - begin);
        weights_.resize(size_t(end - begin) * count_);
        Word* weight = weights_.data();
        for (int i = begin; i < end; ++i) {
            const T taps = T::at(stage, axis, i);
            firsts_[i - begin] = taps.first;
            for (int tap = 0; tap < count_; ++tap) *weight++ = __builtin_bit_cast(Word, taps.weight(tap));
        }
        inputs_ = inputs, begin_ = begin, end_ = end;
    }

    int count() const { return count_; }
    int first(int i) const { return firsts_[i - begin_]; }
    const Word* weights(int i) const { return weights_.data() + size_t(i - begin_) * count_; }

private:
    using Inputs = std::tuple<int, double, double, int, int>;
    static constexpr Inputs NONE{-1, 0, 0, 0, 0};

    Inputs inputs_ = NONE;
    int begin_ = 0, end_ = 0, count_ = 0;
    std::vector<int> firsts_;
    std::vector<Word> weights_;
};

}  // namespace fastdl

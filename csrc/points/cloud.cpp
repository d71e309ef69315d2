#include "points/cloud.h"

#include <cmath>
#include <stdexcept>
#include <string>

#include "points/block_kernels.h"

namespace fastdl::points {
namespace {

template <class IsGood>
void blame(Rows rows, const char* fault, IsGood is_good) {
    for (int i = 0; i < rows.count; ++i)
        if (!is_good(i)) throw std::invalid_argument("point " + std::to_string(rows[i]) + " has " + fault);
}

void measure(const Columns& columns, Rows rows, Bounds& bounds, const char* fault) {
    Block block;
    columns.load(rows, block);
    widen(bounds, block);
    if (bounds.finite) return;
    blame(rows, fault, [&](int i) {
        return std::isfinite(block.axis[0][i]) && std::isfinite(block.axis[1][i]) && std::isfinite(block.axis[2][i]);
    });
}

void check_labels(const Columns& label, Rows rows) {
    double values[BLOCK] = {};
    label.read<1>(rows, 0, [&](int i, int, auto value) { values[i] = double(value); });
    if (!are_whole(values, rows.count))
        blame(rows, "a label that is not a whole number", [&](int i) { return are_whole(values + i, 1); });
}

}  // namespace

const Survey& Cloud::survey() const {
    if (const Survey* known = survey_.load()) return *known;
    auto made = std::make_unique<Survey>();
    for_each_block(nullptr, size(), [&](Rows rows) {
        measure(coord, rows, made->coord, "a coordinate that is NaN or infinite");
        if (feat.width) measure(feat, rows, made->colour, "a colour that is NaN or infinite");
        if (label.width && label.is_real()) check_labels(label, rows);
    });
    Survey* first = nullptr;
    return survey_.compare_exchange_strong(first, made.get()) ? *made.release() : *first;
}

}  // namespace fastdl::points

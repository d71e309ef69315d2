// Coordinates or colours as they are after some steps, computed for the rows that are asked for and never stored.
#pragma once

#include <optional>
#include <vector>

#include "points/columns.h"

namespace fastdl::points {

// What `values` holds for each kind.
enum StepKind : int {
    LINEAR,          // three each of origin, factor and offset
    MATRIX,          // nine, by rows
    NOISE,           // deviation, limit, key
    CLIP,            // low, high
    HUE_SATURATION,  // turn, factor
    STRETCH,         // how far to go towards making each axis span 0 to 255
    CENTRE,          // of x and y on their bounds; 1 if the lowest z is to become 0
    TO_FLOAT,
};

struct Step {
    StepKind kind;
    std::array<double, 9> values;
};

class View {
public:
    // `bounds` are those of the columns themselves, if known.
    View(const Columns& columns, std::optional<Bounds> bounds, const std::vector<Step>& steps = {});

    void add(Step step);
    // Moves the lowest corner to the origin, in the precision of the columns.
    void subtract_minimum();
    // Of all rows. Costs a pass over them only after a step that is not monotonic in each axis.
    const Bounds& bounds();
    void load(Rows rows, Block& block) const;
    size_t size() const { return columns_.rows; }

private:
    Columns columns_;
    std::optional<Bounds> bounds_;
    std::vector<Step> steps_;
};

}  // namespace fastdl::points

#include "engine/recipe.h"

#include <stdexcept>
#include <string>

namespace fastdl {

SamplePlan Draft::make(const Recipe& recipe, int64_t key, int64_t position, int width, int height) {
    Sample sample{};
    stages_.assign(recipe.capacity, {});
    tiles_.assign(recipe.capacity, {});
    const int outcome = recipe.planner(recipe.steps, recipe.step_count, key, position, width, height, recipe.capacity,
                                       &sample, &source_, stages_.data(), tiles_.data());
    if (outcome != PLANNED) {
        const char* cause = outcome == CROP_TOO_LARGE ? "too small for RandomCrop; resize it first, or set pad_if_needed"
                            : outcome == NOTHING_LEFT ? "the transforms leave no pixel of it"
                                                      : "the transforms enlarge it past the limit of 2^28 pixels";
        throw std::invalid_argument("it is " + std::to_string(width) + "x" + std::to_string(height) + ", and " + cause);
    }
    const SamplePlan plan{sample, &source_, stages_.data(), tiles_.data()};
    check_plan(plan, 1);
    return plan;
}

}  // namespace fastdl

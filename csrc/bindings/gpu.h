#pragma once

#include "bindings/python.h"

namespace fastdl {

// Call once RenderJob is bound, since a StagingJob is one.
void bind_gpu(py::module_& module);

}  // namespace fastdl

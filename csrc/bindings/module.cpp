#include "bindings/python.h"
#include "jpeg/turbo.h"
#include "render/dispatch.h"
#include "render/sample_plan.h"

namespace fastdl {

void bind_plan(py::module_& module) {
    PYBIND11_NUMPY_DTYPE(Sample, source_count, stage_count, tile_count);
    PYBIND11_NUMPY_DTYPE(Source, input, width, height, reduction);
    PYBIND11_NUMPY_DTYPE(Tile, image, x, y, x0, y0, x1, y1);
    PYBIND11_NUMPY_DTYPE(Stage, kind, width, height, filter, edge, fill, first_tile, tile_count, other, values);
    module.attr("SAMPLE") = py::dtype::of<Sample>();
    module.attr("SOURCE") = py::dtype::of<Source>();
    module.attr("TILE") = py::dtype::of<Tile>();
    module.attr("STAGE") = py::dtype::of<Stage>();
#define CONSTANT(name) module.attr(#name) = int(name)
    CONSTANT(RESAMPLE), CONSTANT(HSV), CONSTANT(BLEND), CONSTANT(BILINEAR), CONSTANT(AREA);
    CONSTANT(EDGE_FILL), CONSTANT(EDGE_CLAMP), CONSTANT(MAX_PIXELS);
    CONSTANT(CHANNELS_FIRST), CONSTANT(CHANNELS_LAST), CONSTANT(CHANNELS_LAST_BGR);
}

}  // namespace fastdl

PYBIND11_MODULE(_core, module) {
    using namespace fastdl;
    bind_plan(module);
    bind_jobs(module);
    bind_scan(module);
    bind_collate(module);
    bind_gather(module);
    module.def("bind_turbojpeg", [](py::handle library) { return bind_turbojpeg(file_name(library)); });
    module.def("instruction_sets", [] {
        std::vector<std::string> names;
        for (const Kernels* kernels : usable_kernels()) names.push_back(kernels->name);
        return names;
    });
}

#include "bindings/python.h"
#include "engine/recipe.h"
#include "jpeg/turbo.h"
#include "render/dispatch.h"
#include "render/sample_plan.h"

namespace fastdl {

void bind_plan(py::module_& module) {
    PYBIND11_NUMPY_DTYPE(Sample, source_count, stage_count, tile_count);
    PYBIND11_NUMPY_DTYPE(Source, input, width, height, reduction);
    PYBIND11_NUMPY_DTYPE(Tile, image, x, y, x0, y0, x1, y1);
    PYBIND11_NUMPY_DTYPE(Stage, kind, width, height, filter, edge, fill, first_tile, tile_count, other, values);
    PYBIND11_NUMPY_DTYPE(Output, layout, element, channels, offsets, divisors);
    module.attr("OUTPUT") = py::dtype::of<Output>();
    module.attr("SAMPLE") = py::dtype::of<Sample>();
    module.attr("SOURCE") = py::dtype::of<Source>();
    module.attr("TILE") = py::dtype::of<Tile>();
    module.attr("STAGE") = py::dtype::of<Stage>();
#define CONSTANT(name) module.attr(#name) = int(name)
    CONSTANT(RESAMPLE), CONSTANT(CONTRAST), CONSTANT(SHARPNESS), CONSTANT(AUTOCONTRAST), CONSTANT(EQUALIZE);
    CONSTANT(POSTERIZE), CONSTANT(SOLARIZE), CONSTANT(HSV), CONSTANT(BLEND), CONSTANT(BRIGHTNESS);
    CONSTANT(SATURATION), CONSTANT(HUE), CONSTANT(ERASE);
    CONSTANT(BILINEAR), CONSTANT(AREA), CONSTANT(TRIANGLE), CONSTANT(CUBIC), CONSTANT(LANCZOS), CONSTANT(NEAREST);
    CONSTANT(WARP_BILINEAR), CONSTANT(WARP_BICUBIC);
    CONSTANT(EDGE_FILL), CONSTANT(EDGE_CLAMP), CONSTANT(EDGE_REFLECT), CONSTANT(EDGE_SYMMETRIC);
    CONSTANT(CHANNELS_FIRST), CONSTANT(CHANNELS_LAST), CONSTANT(CHANNELS_LAST_BGR);
    CONSTANT(UINT8), CONSTANT(FLOAT32), CONSTANT(FLOAT16), CONSTANT(BFLOAT16);
    CONSTANT(PLANNED), CONSTANT(CROP_TOO_LARGE), CONSTANT(NOTHING_LEFT), CONSTANT(TOO_MANY_PIXELS);
    CONSTANT(MAX_PIXELS), CONSTANT(MAX_SIDE);
}

}  // namespace fastdl

PYBIND11_MODULE(_core, module) {
    using namespace fastdl;
    bind_plan(module);
    bind_store(module);
    bind_jobs(module);
    bind_scan(module);
    bind_image_file(module);
    bind_collate(module);
    bind_gather(module);
    bind_points(module);
    module.def("bind_turbojpeg", [](py::handle library) { return bind_turbojpeg(file_name(library)); });
    module.def("instruction_sets", [] {
        std::vector<std::string> names;
        for (const Kernels* kernels : usable_kernels()) names.push_back(kernels->name);
        return names;
    });
}

#include "bindings/gpu.h"

#include "gpu/schedule.h"
#include "gpu/staging_job.h"
#include "render/dispatch.h"

extern const char fastdl_gpu_source[];  // setup.py writes it

namespace fastdl {
namespace {

using namespace gpu;
using Bytes = py::array_t<uint8_t, py::array::c_style>;
using LaunchRow = std::tuple<int, uintptr_t, uintptr_t, int, int>;

// Samples that the device renders together.
struct Wave {
    std::vector<StagedSample> samples;

    std::vector<StagedSource*> coded() {
        std::vector<StagedSource*> found;
        for (StagedSample& sample : samples)
            for (StagedSource& source : sample.sources)
                if (source.coded) found.push_back(&source);
        return found;
    }

    Schedule schedule(const Addresses& addresses = {}, uint8_t* upload = nullptr) const {
        return make_schedule(samples.data(), samples.size(), addresses, upload);
    }
};

// The arrays are views, which last until `decode_on_host`. With them come the shapes that they must decode to.
py::tuple jpegs_of(const py::object& wave) {
    py::list jpegs, shapes;
    for (const StagedSource* source : wave.cast<Wave&>().coded()) {
        jpegs.append(Bytes(py::ssize_t(source->size), source->bytes.get(), wave));
        shapes.append(py::make_tuple(source->unpack.given.height, source->unpack.given.width, 3));
    }
    return py::make_tuple(jpegs, shapes);
}

std::vector<LaunchRow> write_wave(Wave& wave, Bytes host, uintptr_t upload, uintptr_t scratch, uintptr_t output,
                                  std::vector<uintptr_t> decoded) {
    uint8_t* mirror = host.mutable_data();
    const size_t room = host.size();
    const WithoutGil without_gil;
    if (decoded.size() != wave.coded().size() || room < wave.schedule().upload_size || (upload | scratch | output) % 16)
        throw std::invalid_argument("the memory does not suit the wave");
    std::vector<LaunchRow> rows;
    for (const Launch& launch : wave.schedule({upload, scratch, output, std::move(decoded)}, mirror).launches)
        rows.emplace_back(launch.kernel, launch.tasks, launch.first_blocks, launch.count, launch.blocks);
    return rows;
}

// The kernels read records that the host wrote, so NVRTC must lay them out alike.
std::string checked_source() {
    std::string source = fastdl_gpu_source;
#define FASTDL_SAME_SIZE(Type) source += "static_assert(sizeof(fastdl::gpu::" #Type ") == " + std::to_string(sizeof(Type)) + ");\n";
    FASTDL_KERNELS(FASTDL_SAME_SIZE) FASTDL_SAME_SIZE(Step) FASTDL_SAME_SIZE(Erasure)
    return source;
}

}  // namespace

void bind_gpu(py::module_& module) {
    const py::call_guard<WithoutGil> without_gil;
#define FASTDL_NAME(Task) #Task,
    module.attr("GPU_KERNELS") = std::vector<std::string>{FASTDL_KERNELS(FASTDL_NAME)};
    module.attr("GPU_BLOCK_THREADS") = BLOCK_THREADS;
    module.attr("GPU_SOURCE") = checked_source();

    py::class_<Wave, std::shared_ptr<Wave>>(module, "Wave")
        .def("jpegs", &jpegs_of)
        .def("decode_on_host", [](Wave& wave, const std::vector<size_t>& refused) {
                 const auto coded = wave.coded();
                 for (size_t number : refused) decode_on_host(*coded.at(number), *usable_kernels()[0]);
             }, without_gil)
        .def("sizes", [](const Wave& wave) {
                 const Schedule measured = wave.schedule();
                 return std::pair(measured.upload_size, measured.scratch_size);
             }, without_gil)
        .def("write", &write_wave, py::arg("host").noconvert(), py::arg("upload"), py::arg("scratch"), py::arg("output"), py::arg("decoded"));

    py::class_<StagingJob, RenderJob, std::shared_ptr<StagingJob>>(module, "StagingJob")
        .def(py::init([](const RenderJob& job, const Bytes& memory, bool leave_coded) {
                 return std::make_shared<StagingJob>(job.order(), memory.data(), leave_coded);
             }), py::arg("job"), py::arg("memory").noconvert(), py::arg("leave_coded"))
        .def("take_waves", [](StagingJob& job, size_t bytes) {
                 std::vector<std::shared_ptr<Wave>> waves;
                 for (auto& samples : job.take_waves(bytes)) waves.push_back(std::make_shared<Wave>(Wave{std::move(samples)}));
                 return waves;
             }, without_gil);

    module.def("launch_on_host", [](const std::vector<LaunchRow>& rows) {
        for (const auto& [kernel, tasks, first_blocks, count, blocks] : rows) launch_on_host({kernel, tasks, first_blocks, count, blocks});
    }, without_gil);
}

}  // namespace fastdl

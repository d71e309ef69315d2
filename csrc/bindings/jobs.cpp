#include "bindings/python.h"
#include "engine/render_job.h"
#include "render/dispatch.h"

namespace fastdl {
namespace {

using Seconds = std::chrono::duration<double>;
template <class T>
using Array = py::array_t<T, py::array::c_style>;

// Takes RGB, RGBX, or the view `bgr[..., ::-1]`, without a copy.
PixelArray pixel_array(const py::array& array) {
    const auto channels = array.ndim() == 3 ? array.shape(2) : 0;
    const bool bgr = channels == 3 && array.strides(2) == -1;
    if (!py::isinstance<py::array_t<uint8_t>>(array) || (channels != 3 && channels != 4) ||
        (array.strides(2) != 1 && !bgr) || (array.shape(1) > 1 && array.strides(1) != channels) ||
        array.shape(0) > MAX_SIDE || array.shape(1) > MAX_SIDE ||
        (channels == 4 && (reinterpret_cast<uintptr_t>(array.data()) | array.strides(0)) % 4))
        throw py::value_error("pixels must be uint8 rows of packed RGB, or of aligned RGBX");
    const Size size{int(array.shape(1)), int(array.shape(0))};
    return {static_cast<const uint8_t*>(array.data()) - 2 * bgr, size, int(channels), bgr, array.strides(0), nullptr};
}

PixelArray decode_in_python(py::handle decode, const std::string& path) {
    const WithGil gil;
    try {
        const py::array decoded = decode(py::bytes(path));
        PixelArray pixels = pixel_array(decoded);
        pixels.owner = keep_alive(decoded);
        return pixels;
    } catch (py::error_already_set& error) {
        // On the main thread Ctrl-C can land in the decoder; it is no fault of the file's.
        if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
        throw BadFile(py::bytes(py::str(error.value()).attr("encode")("utf-8", "replace")));
    }
}

const Kernels* kernels_named(const std::string& name) {
    for (const Kernels* kernels : usable_kernels())
        if (kernels->name == name) return kernels;
    throw py::value_error("this CPU cannot run the instruction set '" + name + "'");
}

template <class T>
const T* plan_row(const Array<T>& table, py::ssize_t rows, py::ssize_t row, int used) {
    if (table.ndim() != 2 || table.shape(0) != rows || used < 0 || used > table.shape(1))
        throw py::value_error("invalid plan: a table is too small for its samples");
    return table.data() + row * table.shape(1);
}

std::shared_ptr<RenderJob> make_job(const Array<Sample>& samples, const Array<Source>& sources, const Array<Stage>& stages,
                                    const Array<Tile>& tiles, const py::tuple& inputs, Array<uint8_t> output, int layout,
                                    const std::string& instruction_set, const py::function& decode_other) {
    if (layout < CHANNELS_FIRST || layout > CHANNELS_LAST_BGR) throw py::value_error("unknown layout");
    RenderOrder order;
    order.layout = Layout(layout);
    order.kernels = kernels_named(instruction_set);
    order.decode_other = [decode = py::handle(decode_other)](const std::string& path) { return decode_in_python(decode, path); };
    order.owner = keep_alive(py::make_tuple(sources, stages, tiles, inputs, output, decode_other));
    for (py::handle input : inputs) {
        if (py::isinstance<py::array>(input))
            order.inputs.push_back({"", pixel_array(py::reinterpret_borrow<py::array>(input))});
        else
            order.inputs.push_back({file_name(input), {}});
    }

    py::ssize_t used = 0;
    for (py::ssize_t i = 0, n = samples.size(); i < n; ++i) {
        const Sample sample = samples.data()[i];
        const SamplePlan plan{sample, plan_row(sources, n, i, sample.source_count), plan_row(stages, n, i, sample.stage_count),
                              plan_row(tiles, n, i, sample.tile_count)};
        check_plan(plan, int(order.inputs.size()));
        order.samples.push_back(plan);
        order.slots.push_back(output.mutable_data() + used);
        used += py::ssize_t(3) * plan.last().width * plan.last().height;
        if (used > output.size()) throw py::value_error("the output is too small for the plan");
    }
    return std::make_shared<RenderJob>(std::move(order));
}

}  // namespace

void bind_jobs(py::module_& module) {
    const py::call_guard<WithoutGil> without_gil;

    py::class_<RenderJob, std::shared_ptr<RenderJob>>(module, "RenderJob")
        .def(py::init(&make_job), py::arg("samples").noconvert(), py::arg("sources").noconvert(),
             py::arg("stages").noconvert(), py::arg("tiles").noconvert(), py::arg("inputs"),
             py::arg("output").noconvert(), py::arg("layout"), py::arg("instruction_set"), py::arg("decode_other"))
        .def("run_next", [](RenderJob& job) {
                 static thread_local Workspace workspace;
                 return job.run_next(workspace);
             }, without_gil)
        .def("wait", [](RenderJob& job, double seconds) { return job.wait(Seconds(seconds)); }, without_gil)
        .def("cancel", [](RenderJob& job) { job.cancel(); })
        .def("up_to_date", &RenderJob::up_to_date, without_gil)
        .def("timings", [](RenderJob& job) {
            const Timings spent = job.timings();
            return std::tuple(spent.read, spent.decode, spent.render);
        })
        .def("failures", [](const RenderJob& job) {
            py::list found;
            for (size_t sample = 0; sample < job.failures().size(); ++sample)
                if (const auto& failure = job.failures()[sample])
                    found.append(py::make_tuple(sample, failure->input, failure->error, message(failure->cause)));
            return found;
        });

    py::class_<WorkQueue, std::shared_ptr<WorkQueue>>(module, "WorkQueue")
        .def(py::init<int>())
        .def("submit", [](WorkQueue& queue, std::shared_ptr<RenderJob> job) { return queue.submit(std::move(job)); })
        // By value, so that a forked child, where this call never returns, never destroys the queue.
        .def("work", [](std::shared_ptr<WorkQueue> queue, double patience) { queue->work(Seconds(patience)); }, without_gil)
        .def("close", &WorkQueue::close);
}

}  // namespace fastdl

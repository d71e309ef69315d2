#include "bindings/gpu.h"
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
        if (error.matches(PyExc_MemoryError)) throw std::bad_alloc();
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

// Gathers what every job has. `kept` is whatever else the order will point into.
class OrderBuilder {
public:
    OrderBuilder(const py::tuple& inputs, const py::tuple& caches, Array<uint8_t> memory, const std::string& instruction_set,
                 const py::function& decode_other, const py::object& kept)
        : next_(memory.mutable_data()), room_(memory.size()) {
        order.kernels = kernels_named(instruction_set);
        order.decode_other = [decode = py::handle(decode_other)](const std::string& path) { return decode_in_python(decode, path); };
        order.owner = keep_alive(py::make_tuple(kept, inputs, caches, memory, decode_other));
        for (py::handle input : inputs) {
            if (py::isinstance<py::array>(input))
                order.inputs.push_back({"", pixel_array(py::reinterpret_borrow<py::array>(input))});
            else
                order.inputs.push_back({file_name(input), {}});
        }
        for (size_t i = 0; i < caches.size(); ++i) order.inputs.at(i).cache = caches[i].cast<Store*>();
    }

    void add(const SamplePlan& plan, const Recipe& recipe, Size size, const Output& output) {
        if (output.layout < CHANNELS_FIRST || output.layout > CHANNELS_LAST_BGR || output.element < UINT8 ||
            output.element > BFLOAT16 || (output.channels != 1 && output.channels != 3))
            throw py::value_error("unknown layout, element type or channel count");
        const long long bytes = slot_size(output, std::clamp(size.width, 0, MAX_SIDE), std::clamp(size.height, 0, MAX_SIDE));
        if ((room_ -= bytes) < 0) throw py::value_error("the output is too small for the plan");
        order.samples.push_back({plan, recipe, size, output, std::exchange(next_, next_ + bytes)});
    }

    RenderOrder order;

private:
    uint8_t* next_;
    long long room_;
};

// `forms` has an Output for each sample; without it, they are uint8 in `layout`.
std::shared_ptr<RenderJob> planned_job(const Array<Sample>& samples, const Array<Source>& sources, const Array<Stage>& stages,
                                       const Array<Tile>& tiles, int layout, const py::tuple& inputs, const py::tuple& caches,
                                       Array<uint8_t> memory, const std::string& instruction_set, const py::function& decode_other,
                                       const std::optional<Array<Output>>& forms) {
    OrderBuilder builder(inputs, caches, memory, instruction_set, decode_other, py::make_tuple(sources, stages, tiles));
    for (py::ssize_t i = 0, n = samples.size(); i < n; ++i) {
        const Sample sample = samples.data()[i];
        const SamplePlan plan{sample, plan_row(sources, n, i, sample.source_count), plan_row(stages, n, i, sample.stage_count),
                              plan_row(tiles, n, i, sample.tile_count)};
        check_plan(plan, int(inputs.size()));
        builder.add(plan, {}, {plan.last().width, plan.last().height}, forms ? forms->at(i) : Output{layout, UINT8, 3, {}, {}});
    }
    return std::make_shared<RenderJob>(std::move(builder.order));
}

// A recipe is (the planner's address, steps, capacity, output).
std::pair<Recipe, Output> read_recipe(py::handle given) {
    const auto [planner, steps, capacity, output] = given.cast<std::tuple<uintptr_t, py::array, int, py::array>>();
    if (!py::isinstance<Array<double>>(steps) || !py::isinstance<Array<Output>>(output) || output.size() != 1)
        throw py::value_error("invalid recipe");
    return {{reinterpret_cast<Planner>(planner), static_cast<const double*>(steps.data()), int(steps.shape(0)), capacity},
            *static_cast<const Output*>(output.data())};
}

// `sizes` has each slot's (height, width).
std::shared_ptr<RenderJob> deferred_job(const py::tuple& recipes, const std::vector<std::pair<int, int>>& sizes, int64_t key,
                                        int64_t position, bool upright, const py::tuple& inputs, const py::tuple& caches,
                                        Array<uint8_t> memory, const std::string& instruction_set, const py::function& decode_other,
                                        long long most_pixels) {
    if (recipes.size() != inputs.size() || sizes.size() != inputs.size()) throw py::value_error("each input needs a recipe and a size");
    OrderBuilder builder(inputs, caches, memory, instruction_set, decode_other, recipes);
    builder.order.key = key, builder.order.position = position, builder.order.upright = upright;
    builder.order.most_pixels = most_pixels;
    std::pair<Recipe, Output> recipe;
    for (size_t i = 0; i < sizes.size(); ++i) {
        if (i == 0 || !recipes[i].is(recipes[i - 1])) recipe = read_recipe(recipes[i]);
        builder.add({}, recipe.first, {sizes[i].second, sizes[i].first}, recipe.second);
    }
    return std::make_shared<RenderJob>(std::move(builder.order));
}

// The (height, width) that a recipe gives, or (1, 1) where the job itself will say what is wrong.
std::pair<int, int> planned_size(py::handle recipe, int64_t key, int64_t position, int width, int height) {
    try {
        Draft draft;
        if (width < 1 || height < 1) return {1, 1};
        const SamplePlan plan = draft.make(read_recipe(recipe).first, key, position, width, height);
        return {plan.last().height, plan.last().width};
    } catch (const std::invalid_argument&) {
        return {1, 1};
    }
}

}  // namespace

void bind_jobs(py::module_& module) {
    const py::call_guard<WithoutGil> without_gil;

    // Each kind of job also binds up_to_date() and timings().
    py::class_<Job, std::shared_ptr<Job>>(module, "Job")
        .def("run_next", [](Job& job) {
                 static thread_local Workspace workspace;
                 return job.run_next(workspace);
             }, without_gil)
        .def("wait", [](Job& job, double seconds) { return job.wait(Seconds(seconds)); }, without_gil)
        .def("cancel", &Job::cancel);

    py::class_<RenderJob, Job, std::shared_ptr<RenderJob>>(module, "RenderJob")
        .def("up_to_date", &RenderJob::up_to_date, without_gil)
        .def("timings", [](RenderJob& job) {
            const Timings spent = job.timings();
            return std::tuple(spent.read, spent.decode, spent.render);
        })
        .def("stalled", [](RenderJob& job) { return job.timings().stalled; })
        .def("reads", &RenderJob::reads_for)
        .def("failures", [](const RenderJob& job) {
            py::list found;
            for (size_t sample = 0; sample < job.failures().size(); ++sample)
                if (const auto& failure = job.failures()[sample])
                    found.append(py::make_tuple(sample, failure->input, failure->error, message(failure->cause)));
            return found;
        });

    const auto exact = [](const char* name) { return py::arg(name).noconvert(); };
    module.def("planned_job", &planned_job, exact("samples"), exact("sources"), exact("stages"), exact("tiles"), py::arg("layout"),
               py::arg("inputs"), py::arg("caches"), exact("memory"), py::arg("instruction_set"), py::arg("decode_other"), py::arg("forms"));
    module.def("deferred_job", &deferred_job, py::arg("recipes"), py::arg("sizes"), py::arg("key"), py::arg("position"),
               py::arg("upright"), py::arg("inputs"), py::arg("caches"), exact("memory"), py::arg("instruction_set"),
               py::arg("decode_other"), py::arg("most_pixels") = MAX_PIXELS);
    module.def("planned_size", &planned_size);

    py::class_<WorkQueue, std::shared_ptr<WorkQueue>>(module, "WorkQueue")
        .def(py::init<int>())
        .def("want", &WorkQueue::want)
        .def("submit", [](WorkQueue& queue, std::shared_ptr<Job> job) { return queue.submit(std::move(job)); })
        // By value, so that a forked child, where this call never returns, never destroys the queue.
        .def("work", [](std::shared_ptr<WorkQueue> queue, double patience) { queue->work(Seconds(patience)); }, without_gil)
        .def("close", &WorkQueue::close);

    bind_gpu(module);
}

}  // namespace fastdl

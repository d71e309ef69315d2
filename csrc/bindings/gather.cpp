// Gathers a batch from TensorDatasets, through any Subsets and ConcatDatasets around them.
#include <algorithm>
#include <cstring>

#include "bindings/tensors.h"

namespace fastdl {
namespace {

// Python's rule: a negative index counts from the end.
bool wrap(int64_t& index, int64_t length) {
    if (index < 0) index += length;
    return index >= 0 && index < length;
}

// Whole numbers in a list, tuple, range, array or tensor, read in place.
class Indices {
public:
    bool open(const Torch& torch, py::object object) {
        object_ = object;
        if ((is_list_ = is_list_or_tuple(object))) {
            size = PySequence_Fast_GET_SIZE(object.ptr());
        } else if (PyRange_Check(object.ptr())) {
            int64_t stop;
            if (!small(object.attr("start"), start_) || !small(object.attr("step"), step_)) return false;
            if (!small(object.attr("stop"), stop)) return false;
            size = int64_t(py::len(object));
        } else {
            View view;
            if (!torch.view_either(object, view) || view.rank != 1 || view.code != dlpack::INT) return false;
            if (view.item_size < 4) return false;
            data_ = view.data, size = view.axes[0].size, step_ = view.axes[0].stride, is_wide_ = view.item_size == 8;
        }
        return true;
    }

    bool get(int64_t position, py::handle numpy_integer, int64_t& value) const {
        if (!wrap(position, size)) return false;
        if (is_list_) {
            if (position >= PySequence_Fast_GET_SIZE(object_.ptr())) return false;
            PyObject* number = PySequence_Fast_GET_ITEM(object_.ptr(), position);
            auto* other = reinterpret_cast<PyTypeObject*>(numpy_integer.ptr());
            return (PyLong_CheckExact(number) || PyObject_TypeCheck(number, other)) && small(number, value);
        }
        if (!data_) return value = start_ + position * step_, true;
        value = is_wide_ ? load<int64_t>(position) : load<int32_t>(position);
        return true;
    }

    // A shuffled look-up in a long list misses the cache twice: for the slot, then for the number it points to.
    void prefetch(int64_t position, bool number) const {
        if (!is_list_ || !wrap(position, size)) return;
        PyObject** slot = PySequence_Fast_ITEMS(object_.ptr()) + position;
        __builtin_prefetch(number ? reinterpret_cast<char*>(*slot) + sizeof(PyObject) : reinterpret_cast<char*>(slot));
        asm volatile("");  // GCC drops a loop whose only effect is to prefetch
    }

    int64_t size = 0;

private:
    // Small enough that sums of two cannot overflow.
    static bool small(py::handle number, int64_t& value) {
        value = PyLong_AsLongLong(number.ptr());
        if (value == -1 && PyErr_Occurred()) return PyErr_Clear(), false;
        return value > INT64_MIN / 2 && value < INT64_MAX / 2;
    }

    template <class T>
    T load(int64_t position) const {
        T value;
        std::memcpy(&value, data_ + position * step_, sizeof value);
        return value;
    }

    py::object object_;
    const char* data_ = nullptr;
    int64_t start_ = 0, step_ = 0;
    bool is_list_ = false, is_wide_ = false;
};

// A TensorDataset has no children, a Subset has no ends, and a ConcatDataset has an end for each child.
struct Node {
    py::object dataset;
    std::vector<Node> children;
    std::vector<int64_t> ends;

    explicit Node(const py::tuple& tree) : dataset(tree[0]), ends(tree[2].cast<std::vector<int64_t>>()) {
        for (py::handle child : tree[1]) children.emplace_back(py::reinterpret_borrow<py::tuple>(child));
        if (ends.empty() ? children.size() > 1 : ends.size() != children.size() || ends[0] < 0) {
            throw py::value_error("each part of a data set needs one end");
        }
    }
};

struct Wanted {
    size_t slot;  // in the batch
    int64_t index;
};

// The rows that one TensorDataset gives to a batch.
struct Part {
    py::tuple tensors;
    std::vector<Wanted> rows;
};

// `tensors` and `indices` are read afresh for each batch. Anything irregular is declined with None.
class Gatherer {
public:
    Gatherer(const Torch& torch, const py::tuple& tree) : torch_(torch), root_(tree) {}

    py::object gather(py::object batch) const {
        Indices indices;
        if (!indices.open(torch_, batch) || !indices.size) return py::none();
        const size_t count = size_t(indices.size);
        std::vector<Wanted> wanted(count);
        for (size_t slot = 0; slot < count; ++slot) {
            wanted[slot].slot = slot;
            if (!indices.get(int64_t(slot), numpy_integer_, wanted[slot].index)) return py::none();
        }
        std::vector<Part> parts;
        if (!route(root_, std::move(wanted), parts)) return py::none();
        py::list columns;
        for (size_t field = 0; field < parts[0].tensors.size(); ++field) {
            const py::object values = column(parts, field, count);
            if (!values) return py::none();
            columns.append(values);
        }
        return std::move(columns);
    }

private:
    bool route(const Node& node, std::vector<Wanted> wanted, std::vector<Part>& parts) const {
        if (node.children.empty()) {
            const py::object tensors = node.dataset.attr(tensors_);
            if (!is_list_or_tuple(tensors)) return false;
            parts.push_back({py::tuple(tensors), std::move(wanted)});
            return parts.back().tensors.size() == parts[0].tensors.size();
        }
        if (node.ends.empty()) {
            Indices chosen;
            if (!chosen.open(torch_, node.dataset.attr(indices_))) return false;
            for (const bool number : {false, true}) {
                for (const Wanted& one : wanted) chosen.prefetch(one.index, number);
            }
            for (Wanted& one : wanted) {
                if (!chosen.get(one.index, numpy_integer_, one.index)) return false;
            }
            return route(node.children[0], std::move(wanted), parts);
        }
        std::vector<std::vector<Wanted>> shares(node.ends.size());
        for (Wanted one : wanted) {
            if (!wrap(one.index, node.ends.back())) return false;
            const auto end = std::upper_bound(node.ends.begin(), node.ends.end() - 1, one.index);
            const size_t child = size_t(end - node.ends.begin());
            shares[child].push_back({one.slot, one.index - (child ? node.ends[child - 1] : 0)});
        }
        for (size_t child = 0; child < shares.size(); ++child) {
            if (!shares[child].empty() && !route(node.children[child], std::move(shares[child]), parts)) return false;
        }
        return true;
    }

    py::object column(const std::vector<Part>& parts, size_t field, size_t count) const {
        std::vector<View> views(parts.size());
        std::vector<const char*> rows(count);
        bool dense = true;
        for (size_t p = 0; p < parts.size(); ++p) {
            View& view = views[p];
            if (!torch_.view_tensor(parts[p].tensors[field], view) || !view.rank) return {};
            if (!view.matches(views[0], 1)) return {};
            dense &= view.is_dense(1);
            for (Wanted one : parts[p].rows) {
                if (!wrap(one.index, view.axes[0].size)) return {};
                if (view.data) rows[one.slot] = view.data + one.index * view.axes[0].stride;
            }
        }
        const View& first = views[0];
        // From four dimensions a row, torch's result may be channels-last.
        if ((!dense && first.rank > 4) || torch_.copies_in_parallel(first.count(1))) return {};
        const size_t bytes = first.bytes(1);
        return torch_.make(first.times(count, 1), torch_.dtype_of(parts[0].tensors[field]), [&](char* out) {
            if (dense) return copy_rows(rows, bytes, out);
            for (size_t p = 0; p < parts.size(); ++p) {
                for (const Wanted& one : parts[p].rows) {
                    char* row = out + one.slot * bytes;
                    copy_strided(rows[one.slot], views[p].axes + 1, first.rank - 1, first.item_size, row);
                }
            }
        });
    }

    Torch torch_;
    Node root_;
    py::object numpy_integer_ = py::module_::import("numpy").attr("integer");
    py::object tensors_ = interned("tensors"), indices_ = interned("indices");
};

}  // namespace

void bind_gather(py::module_& module) {
    py::class_<Gatherer>(module, "Gatherer")
        .def(py::init<const Torch&, const py::tuple&>())
        .def("gather", &Gatherer::gather);
}

}  // namespace fastdl

// Reads the memory of tensors and arrays, and makes tensors, without linking to torch.
#pragma once

#include <optional>

#include "bindings/python.h"
#include "collate/copy.h"

namespace fastdl {

// The parts of DLPack 1.x's binary interface that are used here.
namespace dlpack {

constexpr int32_t CPU = 1;
enum Code : uint8_t { INT = 0, UINT = 1, FLOAT = 2, BFLOAT = 4, COMPLEX = 5, BOOL = 6 };

struct Tensor {
    char* data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct Exchange {
    uint32_t major, minor;
    void* unused[4];
    int (*describe)(void* object, Tensor* out);
};

}  // namespace dlpack

inline py::object checked(PyObject* result) {
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
}

// Unlike pybind11's call, it builds no tuple: a batch of small samples takes only a microsecond or two.
template <class... Arguments>
py::object call(py::handle function, const Arguments&... arguments) {
    PyObject* stack[] = {arguments.ptr()..., nullptr};
    return checked(PyObject_Vectorcall(function.ptr(), stack, sizeof...(arguments), nullptr));
}

using Shape = std::vector<int64_t>;

// Valid while its object lives.
struct View {
    static constexpr size_t MAX_RANK = 8;

    char* data;
    size_t rank, item_size;
    uint8_t code;
    Axis axes[MAX_RANK];

    size_t count(size_t first_axis = 0) const;
    size_t bytes(size_t first_axis = 0) const { return count(first_axis) * item_size; }
    bool is_dense(size_t first_axis = 0) const;
    bool has_type_of(const View& other) const { return code == other.code && item_size == other.item_size; }
    // The same type and rank, and the same sizes from `first_axis` on.
    bool matches(const View& other, size_t first_axis = 0) const;
    // `count` arrays, each of this one's sizes from `first_axis` on.
    Shape times(size_t count, size_t first_axis = 0) const;
};

class Torch {
public:
    // `allocator()` gives torch.empty, or a function to call in its place.
    Torch(py::object exchange, py::dict dtypes, py::object allocator);

    // False for anything whose values are not simply its bytes in main memory.
    bool view_tensor(py::handle object, View& view) const;
    bool view_array(py::handle object, View& view) const;
    bool view_either(py::handle object, View& view) const;

    // Of a viewed object.
    py::object dtype_of(py::handle object) const;
    // Of a Python or NumPy scalar type; null if it has none.
    py::handle dtype_for(py::handle type) const { return PyDict_GetItem(dtypes_.ptr(), type.ptr()); }

    // torch shares the copy of so large a sample among its threads, and is then the faster.
    bool copies_in_parallel(size_t elements) const { return elements > 32768 && threads_().cast<int>() > 1; }

    bool allocates_as_usual() const { return call(allocator_).is(empty_); }

    // A new tensor, which `write(char*)` fills and must not touch Python to do so.
    template <class Write>
    py::object make(const Shape& shape, py::handle dtype, Write write) const {
        View view;
        py::object tensor = allocate(shape, dtype, view);
        std::optional<WithoutGil> released;
        if (view.bytes() >= WORTH_RELEASING) released.emplace();
        if (view.count()) write(view.data);
        released.reset();
        return tensor;
    }

    const py::object tensor_type;

private:
    // Less is copied in microseconds, and getting the lock back from a busy thread takes milliseconds.
    static constexpr size_t WORTH_RELEASING = 1 << 15;

    py::object allocate(const Shape& shape, py::handle dtype, View& view) const;
    bool describe(py::handle tensor, View& view) const;

    const dlpack::Exchange* exchange_ = nullptr;
    py::dict dtypes_;
    py::object allocator_, empty_, empty_keywords_, to_dlpack_, threads_, is_neg_, is_conj_, requires_grad_, dtype_;
};

inline py::object interned(const char* name) { return checked(PyUnicode_InternFromString(name)); }

inline bool is_list_or_tuple(py::handle object) {
    return PyList_CheckExact(object.ptr()) || PyTuple_CheckExact(object.ptr());
}

}  // namespace fastdl

// What the bindings share: crossing the interpreter's lock, and converting values.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <exception>
#include <memory>

namespace py = pybind11;

namespace fastdl {

void bind_plan(py::module_& module);
void bind_jobs(py::module_& module);
void bind_scan(py::module_& module);
void bind_store(py::module_& module);
void bind_image_file(py::module_& module);
void bind_collate(py::module_& module);
void bind_gather(py::module_& module);
void bind_points(py::module_& module);

// Python ends a daemon thread that asks for the lock during shutdown by unwinding it, which aborts
// the process from inside a destructor. Such a thread sleeps here instead, as in Python 3.14.
template <class Take>
void take_gil(Take take) noexcept {
    try {
        take();
    } catch (...) {
        for (;;) pause();
    }
}

class WithoutGil {
public:
    ~WithoutGil() { take_gil([this] { PyEval_RestoreThread(state_); }); }

private:
    PyThreadState* state_ = PyEval_SaveThread();
};

class WithGil {
public:
    WithGil() { take_gil([this] { state_ = PyGILState_Ensure(); }); }
    ~WithGil() { PyGILState_Release(state_); }

private:
    PyGILState_STATE state_;
};

// A reference that any thread may drop.
inline std::shared_ptr<void> keep_alive(py::object object) {
    return {object.release().ptr(), [](void* held) {
                const WithGil gil;
                Py_DECREF(static_cast<PyObject*>(held));
            }};
}

inline std::string file_name(py::handle path) {
    PyObject* encoded;
    if (!PyUnicode_FSConverter(path.ptr(), &encoded)) throw py::error_already_set();
    return py::reinterpret_steal<py::bytes>(encoded);
}

// Causes may quote the bytes of a user's file.
inline py::str message(const std::string& text) {
    return py::reinterpret_steal<py::str>(PyUnicode_DecodeUTF8(text.data(), Py_ssize_t(text.size()), "replace"));
}

}  // namespace fastdl

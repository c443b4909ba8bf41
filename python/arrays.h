#pragma once

#include <nanobind/nanobind.h>

#include <forward_list>

#include "narrowcast/tensor.h"

// The short way between tensors and NumPy arrays of NumPy's own types. A small model runs in less
// time than Python would take over them.
namespace narrowcast {

/// Holds the arrays that its tensors view. It needs the GIL, and they do not.
class ArrayViews {
 public:
  ArrayViews() = default;
  ArrayViews(const ArrayViews&) = delete;
  ArrayViews& operator=(const ArrayViews&) = delete;
  ~ArrayViews();

  /// No tensor unless `value` is such an array, aligned and in the machine's byte order. Its
  /// booleans are left for Session::run to check.
  Tensor of(nanobind::handle value);

 private:
  std::forward_list<Py_buffer> buffers_;
};

/// A view of whatever has `__dlpack__` and lies in main memory, which it keeps alive.
Tensor from_dlpack(nanobind::handle value);

/// The owner for an array that views `tensor`.
nanobind::capsule keep_alive(const Tensor& tensor);

/// An array that shares the storage of a row-major tensor, or null if NumPy has no such type.
nanobind::object to_plain_array(const Tensor& tensor);

}  // namespace narrowcast

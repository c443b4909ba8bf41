#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include "narrowcast/error.h"
#include "narrowcast/interruption.h"

// Crossing between Python and the library, which runs without the GIL.
namespace narrowcast {

inline void check_signals() {
  // Python runs handlers on the main thread alone, so no other need wait for the GIL.
  if (gettid() != getpid()) return;
  const nanobind::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

struct UntilCtrlC {
  Interruption interruption{check_signals};
};

using WithoutGil = nanobind::call_guard<UntilCtrlC, nanobind::gil_scoped_release>;

/// Runs `call`, and turns a narrowcast.Error that Python raises in it back into the library's.
template <class Call>
auto with_own_errors(const Call& call) {
  try {
    return call();
  } catch (const nanobind::python_error& error) {
    const nanobind::gil_scoped_acquire gil;
    if (!error.matches(nanobind::module_::import_("narrowcast._core").attr("Error"))) throw;
    throw Error(nanobind::str(error.value()).c_str());
  }
}

template <class Call>
auto in_python(const Call& call) {
  const nanobind::gil_scoped_acquire gil;
  return with_own_errors(call);
}

}  // namespace narrowcast

#pragma once

#include <set>

#include "targets/c/arena.h"

namespace narrowcast::targets::c {

/// The C for a plan's layers. Layer N becomes a function `layer_N`, which takes a line or a loop's
/// round. Input N becomes a constant `input_N_layer`.
struct LayerText {
  std::string text;
  /// The files of kernels/ that it calls on.
  std::set<std::string_view> kernels;
  /// Of its weights and tables.
  int64_t constant_bytes = 0;
  /// By port: an expression for where its codes are, once the layers have run.
  std::vector<std::string> outputs;
};

LayerText write_layers(const integer::Plan& plan, const Schedule& schedule, const Arena& arena);

}  // namespace narrowcast::targets::c

#pragma once

#include "narrowcast/samples.h"
#include "runtime/ports.h"

namespace narrowcast {

/// The arrays of a sample as the model's inputs. A float may have another width, an integer any
/// type if no value changes, and a batch axis of one may be missing or extra. Other arrays are
/// ignored.
std::vector<Tensor> conform(const NamedTensors& arrays, const std::vector<Port>& inputs);

/// The array for `port`. Fails if there is none.
const Tensor& find_input(const NamedTensors& arrays, const Port& port);

/// Fails if one of `ports`, each an "input" or an "output", is a sequence or an optional.
void require_tensors(const std::vector<Port>& ports, std::string_view kind);

}  // namespace narrowcast

#pragma once

#include "narrowcast/samples.h"

namespace narrowcast {

/// The arrays of a sample as the model's inputs. A float may have another width, an integer any
/// type if no value changes, and a batch axis of one may be missing or extra. Other arrays are
/// ignored.
std::vector<Tensor> conform(const NamedTensors& arrays, const std::vector<Port>& inputs);

/// The array for `port`. Fails if there is none.
const Tensor& find_input(const NamedTensors& arrays, const Port& port);

/// Fails with a message that says what `array` is and what `port` expects.
[[noreturn]] void refuse_input(const Tensor& array, const Port& port, std::string_view detail = "");

/// Fails if one of `ports`, each an "input" or an "output", is a sequence or an optional.
void require_tensors(const std::vector<Port>& ports, std::string_view kind);

/// How many samples one file holds, stacked on a leading axis; nothing if it is a single sample.
std::optional<int64_t> count_stacked(const NamedTensors& arrays, const std::vector<Port>& inputs);

/// Where `name` is among `ports`. If it is not, fails with `complaint` and the names that are.
size_t position_of(const std::string& name, const std::vector<Port>& ports,
                   std::string_view complaint);

/// Such as "'a', 'b'".
std::string list_names(const std::vector<Port>& ports);

}  // namespace narrowcast

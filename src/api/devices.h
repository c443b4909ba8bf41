#pragma once

#include "narrowcast/convert.h"
#include "search/sample_split.h"

// The targets that compute in integers alone: TOSA and C.
namespace narrowcast {

/// Fails for a request that such a target cannot serve.
void check_device_request(const Request& request);

/// Fails, and names the node, if `model` has no integer form. Its shapes must be fixed.
void check_integer_form(const Model& model);

/// Fills in the model and all that is known of it, or else the failure.
void convert_for_device(const Model& model, const Samples& samples, const Request& request,
                        const search::SampleSplit& split, Conversion& result);

/// Writes the files of output_files.
void save_for_device(const Conversion& conversion, const std::filesystem::path& path);

/// An integer TOSA graph that was read from a file, with the inputs and outputs of the ONNX model
/// that it was made from. Any other model stays as it is. `shows_tensors` names those inside too.
Model with_real_ports(const Model& narrowed, const Model& original, bool shows_tensors = false);

/// The conversion's model, with the original's tensors named inside it.
Model with_tensors_shown(const Conversion& conversion);

}  // namespace narrowcast

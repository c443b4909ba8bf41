#include "base/errors.h"
#include "reference/families.h"

namespace narrowcast::reference {
namespace {

// The input is [rows, ...] if the sequences are packed, and otherwise [steps, sequences, ...].
// Any further operands are states, with a row for each sequence.
void check_lengths(const Call& call) {
  const Tensor& lengths = call.input(0);
  const Shape& shape = call.input(1).shape();
  const bool packed = call.attributes().flag("packed");
  if (shape.size() != (packed ? 2 : 3)) fail("the input cannot have shape {}", to_string(shape));
  if (lengths.rank() != 1 || (!packed && lengths.size() != shape[1])) {
    fail("expected one length for each sequence, but the lengths have shape {} and the input {}",
         to_string(lengths.shape()), to_string(shape));
  }
  for (const Tensor* state : call.inputs.subspan(2)) {
    if (state && state->shape()[0] != lengths.size()) {
      fail("the lengths have shape {}, but an initial state has shape {}",
           to_string(lengths.shape()), to_string(state->shape()));
    }
  }
  int64_t index = 0;
  int64_t total = 0;
  for (const int64_t length : lengths.to_vector<int64_t>()) {
    if (length < 0 || length > shape[0]) {
      fail("sequence {} has length {}; expected 0 to {}", index, length, shape[0]);
    }
    total += length;
    ++index;
  }
  if (packed && total != shape[0]) {
    fail("the lengths add up to {}, but the input has {} rows", total, shape[0]);
  }
  call.outputs[0] = lengths;
}

constexpr Entry kKernels[] = {{Op::SequenceLengths, check_lengths}};

}  // namespace

std::span<const Entry> sequence_length_kernels() { return kKernels; }

}  // namespace narrowcast::reference

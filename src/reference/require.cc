#include <fmt/format.h>

#include "narrowcast/error.h"
#include "reference/families.h"
#include "tensor/position.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

std::string element_text(const Tensor& tensor, const Dims& index) {
  const Tensor element = tensor.view({}, {}, offset_of(index, tensor.strides()));
  return visit_wide(tensor.dtype(),
                    [&]<class T>() { return fmt::to_string(scalar_of<T>(element)); });
}

void require(const Call& call) {
  call.outputs[0] = call.input(0);
  const Tensor holds = call.input(1).contiguous();
  const bool* first = holds.data<bool>();
  const int64_t position = std::find(first, first + holds.size(), false) - first;
  if (position == holds.size()) return;

  const Dims index = index_at(position, holds.shape());
  std::string message(call.attributes().text("message", ""));
  for (const Tensor* shown : call.inputs.subspan(2)) {
    message.replace(message.find("{}"), 2,
                    element_text(broadcast_to(*shown, holds.shape()), index));
  }
  if (call.attributes().flag("error")) throw Error(message);
  const std::string place = index.empty() ? "" : " at element " + to_string(index);
  throw Unpredictable(fmt::format("unpredictable{}: {}", place, message));
}

constexpr Entry kRequireKernels[] = {{Op::Require, require}};

}  // namespace

std::span<const Entry> require_kernels() { return kRequireKernels; }

}  // namespace narrowcast::reference

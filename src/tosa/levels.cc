#include <fmt/format.h>

#include "narrowcast/error.h"
#include "tosa/conditions.h"

namespace narrowcast::tosa {
namespace {

constexpr Level kNone{"NONE", INT32_MAX, INT32_MAX, 2048, INT64_MAX, INT64_MAX, 256, 256};
constexpr Level k8K{"8K", 8192, 8192, 256, INT32_MAX, UINT32_MAX, 6, 64};

void check_window(const Level& level, const Use& use) {
  const Dims kernel = use.kernel();
  const Dims dilation = use.attributes.dims("dilation", Dims::filled(kernel.size(), 1));
  for (int64_t axis = 0; axis < kernel.size(); ++axis) {
    level.check("the kernel's extent", kernel[axis] * dilation[axis], level.kernel);
  }
  for (const int64_t pad : use.list(use.attributes.has("pad") ? "pad" : "out_pad")) {
    level.check("a pad", pad, level.kernel);
  }
  for (const int64_t stride : use.list("stride")) level.check("a stride", stride, level.stride);
}

void check_size(const Level& level, const Declaration& tensor) {
  level.check("the number of elements", tensor.shape.elements(), level.elements);
  level.check("the size in bytes", stored_bytes(tensor.element, tensor.shape), level.bytes);
}

}  // namespace

const Level& Level::of(TosaLevel level) { return level == TosaLevel::k8K ? k8K : kNone; }

void Level::check(std::string_view what, int64_t value, int64_t limit) const {
  if (value <= limit) return;
  throw Unpredictable(fmt::format("unpredictable: {} is {}, but level {} allows at most {}", what,
                                  value, name, limit));
}

void Level::check(const Use& use) const {
  for (const Operand& input : use.inputs) check_size(*this, *input.declared);
  for (const Declaration* output : use.outputs) check_size(*this, *output);
  const int64_t listed = std::ssize(use.inputs) - (use.op == Op::TosaCOND_IF ? 1 : 0);
  check("the length of a list of tensors", std::max(listed, std::ssize(use.outputs)), list);
  if (use.attributes.has("stride")) check_window(*this, use);
  if (use.op == Op::TosaFFT2D || use.op == Op::TosaRFFT2D) {
    check("a side", std::ranges::max(use.shape(0).from(1)), kernel);
  }
  if (use.op == Op::TosaRESIZE) {
    const ir::Ints ratios = use.constant(1)->to_vector<int64_t>();
    check("a scale", std::max(ratios[0] / ratios[1], ratios[2] / ratios[3]), scale);
  }
}

}  // namespace narrowcast::tosa

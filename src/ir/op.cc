#include "ir/op.h"

#include <algorithm>
#include <array>

namespace narrowcast::ir {
namespace {

#define NARROWCAST_NAME(name) std::string_view(#name),
constexpr std::array kOnnxNames{NARROWCAST_ONNX_OPS(NARROWCAST_NAME)};
constexpr std::array kInternalNames{NARROWCAST_INTERNAL_OPS(NARROWCAST_NAME)};
#undef NARROWCAST_NAME

}  // namespace

bool is_onnx(Op op) { return static_cast<size_t>(op) < kOnnxNames.size(); }

std::string_view name_of(Op op) {
  const auto index = static_cast<size_t>(op);
  return is_onnx(op) ? kOnnxNames[index] : kInternalNames[index - kOnnxNames.size()];
}

std::optional<Op> find_onnx_op(std::string_view name) {
  const auto* found = std::ranges::find(kOnnxNames, name);
  if (found == kOnnxNames.end()) return std::nullopt;
  return static_cast<Op>(found - kOnnxNames.begin());
}

}  // namespace narrowcast::ir

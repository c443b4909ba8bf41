#include "ir/op.h"

#include <algorithm>
#include <iterator>

namespace narrowcast::ir {
namespace {

struct Name {
  Domain domain;
  std::string_view name;

  bool operator==(const Name&) const = default;
};

// clang-format off
#define NARROWCAST_ONNX_NAME(name) {Domain::kOnnx, #name},
#define NARROWCAST_MICROSOFT_NAME(name) {Domain::kMicrosoft, #name},
#define NARROWCAST_ML_NAME(name) {Domain::kMl, #name},
#define NARROWCAST_EXPERIMENTAL_NAME(name) {Domain::kExperimental, #name},
#define NARROWCAST_TOSA_NAME(name) {Domain::kTosa, #name},
#define NARROWCAST_BUILDER_NAME(name) {Domain::kBuilder, #name},
#define NARROWCAST_INTERNAL_NAME(name) {Domain::kInternal, #name},
constexpr Name kNames[] = {
    NARROWCAST_ONNX_OPS(NARROWCAST_ONNX_NAME)
    NARROWCAST_MICROSOFT_OPS(NARROWCAST_MICROSOFT_NAME)
    NARROWCAST_ML_OPS(NARROWCAST_ML_NAME)
    NARROWCAST_EXPERIMENTAL_OPS(NARROWCAST_EXPERIMENTAL_NAME)
    NARROWCAST_TOSA_OPS(NARROWCAST_TOSA_NAME)
    NARROWCAST_BUILDER_OPS(NARROWCAST_BUILDER_NAME)
    NARROWCAST_INTERNAL_OPS(NARROWCAST_INTERNAL_NAME)
};
// clang-format on

}  // namespace

size_t op_count() { return std::size(kNames); }

std::string_view name_of(Op op) { return kNames[static_cast<size_t>(op)].name; }

Domain domain_of(Op op) { return kNames[static_cast<size_t>(op)].domain; }

std::optional<Op> find_op(Domain domain, std::string_view name) {
  const auto* found = std::ranges::find(kNames, Name{domain, name});
  if (found == std::end(kNames)) return std::nullopt;
  return static_cast<Op>(found - std::begin(kNames));
}

}  // namespace narrowcast::ir

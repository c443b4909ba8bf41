#pragma once

#include "ops/expansion.h"
#include "ops/registry.h"

namespace narrowcast::ops {

/// What a run is when a condition fails.
enum class Breach : uint8_t { kError, kUnpredictable };

/// `value`, in a run that fails unless all of `holds` is true. Each {} of the message stands for
/// one of `shown`, at the first element that is false.
Term require_that(Term value, Term holds, const std::string& message,
                  std::initializer_list<Term> shown, Breach breach = Breach::kError);

/// The same check from ONNX's operators, none of which can assert: a Gather that is named after the
/// message, up to any ", but", is sent out of its range, which fails in any runtime.
ValueId as_guard(Builder& builder, const ir::Node& requirement);

std::span<const Definition> require_rules();

}  // namespace narrowcast::ops

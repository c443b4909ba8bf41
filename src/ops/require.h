#pragma once

#include "ops/expansion.h"
#include "ops/registry.h"

namespace narrowcast::ops {

/// How a failed condition is reported: as an Error, or as Unpredictable.
enum class Breach : uint8_t { kError, kUnpredictable };

/// Adds a Require node, which passes `value` through, and fails the run unless all of `holds` is
/// true. Each {} in the message is filled from one of `shown`, at the first false element.
Term require_that(Term value, Term holds, const std::string& message,
                  std::initializer_list<Term> shown, Breach breach = Breach::kError);

/// Spells a Require in ONNX, which has no assertion: a Gather whose index is out of range when the
/// condition fails. The Gather is named after the message, up to any ", but".
ValueId as_guard(Builder& builder, const ir::Node& requirement);

std::span<const Definition> require_rules();

}  // namespace narrowcast::ops

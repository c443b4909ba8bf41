#pragma once

#include <span>

#include "ir/module.h"
#include "narrowcast/generation.h"

namespace narrowcast::language {

/// What each input of a decoder is for, by its place. They are told by how the graph uses them, as
/// exporters name them differently.
struct DecoderPorts {
  size_t tokens = 0;
  std::optional<size_t> positions;
  std::optional<size_t> mask;
  /// Past keys and values: [batch, heads, tokens, head size].
  std::vector<size_t> caches;
  /// The result of the Gather that looks the tokens up.
  ir::ValueId embedding = ir::kAbsent;

  /// Fails unless `module` is a decoder with a cache.
  explicit DecoderPorts(const ir::Module& module);

  /// The inputs for a batch of texts with nothing before them. Shorter ones are padded at their
  /// end, which no earlier token sees.
  std::vector<Tensor> inputs_for(const ir::Module& module, std::span<const Tokens> texts) const;
};

/// Drops every output but the logits, and what only they need.
void keep_only_logits(ir::Module& module);

}  // namespace narrowcast::language

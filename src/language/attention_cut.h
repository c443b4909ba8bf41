#pragma once

#include "ir/module.h"
#include "kernels/cached_attention.h"

namespace narrowcast::language {

/// In a decoder whose shapes are fixed at one new token, replaces each attention over one of the
/// `caches` by FusedAttention(queries, new keys, new values), planned as a CausalAttention.
/// Masks and the repetition of heads are run to see what they do, so any spelling of them will
/// serve. The heads are followed only if `checks_heads`, as that takes memory for the whole past.
void cut_attention(ir::Module& module, const ir::ValueIds& caches, bool checks_heads);

}  // namespace narrowcast::language

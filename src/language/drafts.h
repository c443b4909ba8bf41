#pragma once

#include <span>

#include "narrowcast/generation.h"

namespace narrowcast::language {

/// A guess at the next few tokens: those that followed the last ones of `text` before. It is empty
/// unless the guess is likely to pay for the longer step that checks it.
Tokens draft_after(std::span<const Token> text);

}  // namespace narrowcast::language

#pragma once

#include <string_view>

namespace narrowcast::fuzz {

/// What a file of targets/ defines. It may refuse the bytes with an Error, or run out of memory;
/// any other exception is a finding.
void read(std::string_view bytes);

}  // namespace narrowcast::fuzz

#pragma once

#include <stdexcept>

namespace narrowcast {

/// A fault in what the caller supplied: a file, a model, a sample or an option. The message names
/// the cause. Faults in narrowcast itself are std::logic_error.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace narrowcast

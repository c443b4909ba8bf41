#pragma once

#include <stdexcept>

namespace narrowcast {

/// A fault in what the caller supplied: a file, a model, a sample or an option. The message names
/// the cause. Faults in narrowcast itself are std::logic_error.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A TOSA graph broke one of the specification's REQUIRE conditions, as by overflowing an int32, so
/// that its results are undefined. A graph that is in error is a plain Error.
class Unpredictable : public Error {
 public:
  using Error::Error;
};

}  // namespace narrowcast

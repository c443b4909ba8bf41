#pragma once

#include <functional>
#include <map>

#include "base/errors.h"
#include "harness/trial.h"

namespace narrowcast::harness {

/// One value of each of a driver's options, and a descriptor without its name.
struct Setting {
  std::map<std::string_view, std::string_view> options;
  std::string_view descriptor;

  /// `parse(value)`, with the option named in any message.
  template <class Parse>
  auto option(std::string_view name, const Parse& parse) const {
    return with_context("--" + std::string(name), [&] { return parse(options.at(name)); });
  }
};

/// Makes a problem's graphs and inputs. It may throw a Refusal, or an Error if the problem
/// contradicts itself.
using Recipe = std::function<Trial()>;

/// One family of kernels.
struct Driver {
  struct Option {
    std::string_view name;
    std::string_view fallback;
    /// Validates the option's text before it is split at commas.
    void (*check)(std::string_view list) = nullptr;
  };

  std::string_view name;
  /// When combinations are enumerated, the first option varies slowest.
  std::span<const Option> options;
  /// Fails if the setting is malformed.
  Recipe (*parse)(const Setting&);
  /// Its part of the self-test, as a batch file.
  std::string (*self_test)();
};

Driver reduction_driver();
Driver matmul_driver();
Driver conv_driver();
Driver lstm_driver();
Driver graph_driver();

}  // namespace narrowcast::harness

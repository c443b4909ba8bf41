#pragma once

#include "narrowcast/samples.h"

// Finds the samples in a folder, and says what else was there.
namespace narrowcast {

struct SampleFolder {
  /// NumPy files and test_data_set folders, in order. Those of sub-folders come last.
  std::vector<std::filesystem::path> samples;
  std::vector<std::string> warnings;
};

/// Each sample must hold `needed`.
SampleFolder find_samples(const std::filesystem::path& folder, const std::vector<Port>& needed);

/// The first few in quotes, and how many more there are.
std::string list_some(const std::vector<std::string>& names);

}  // namespace narrowcast

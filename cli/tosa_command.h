#pragma once

#include <CLI/CLI.hpp>

#include "narrowcast/tosa.h"

namespace narrowcast::cli {

/// `narrowcast tosa`, which has the flags and the exit statuses of Arm's reference model.
class TosaCommand {
 public:
  explicit TosaCommand(CLI::App& app);

  bool was_named() const { return sub_.parsed(); }
  int run() const;

 private:
  void add_files(const std::string& kind, TosaTest::Files& files, const std::string& what);
  TosaTest test() const;

  CLI::App& sub_;
  std::string descriptor_;
  std::string folder_;
  std::string output_folder_;
  /// What replaces the descriptor's entries.
  TosaTest given_;
  std::string level_ = "EIGHTK";
  std::string mode_ = "fast";
  int threads_ = 0;
  bool precise_ = false;
  bool validate_only_ = false;
  bool evaluates_ = true;
  bool writes_ = true;
  bool reads_variables_ = false;
  bool dumps_ = false;
};

}  // namespace narrowcast::cli

#include "tosa_command.h"

#include <iostream>

#include "narrowcast/error.h"

namespace narrowcast::cli {
namespace {

enum GraphStatus : uint8_t { kValid = 0, kUnpredictable = 1, kError = 2 };

void replace_if_given(TosaTest::Files& files, const TosaTest::Files& given) {
  const auto is_given = [](const auto& list) { return !list.empty() && !list[0].empty(); };
  if (is_given(given.names)) files.names = given.names;
  if (is_given(given.paths)) files.paths = given.paths;
}

int report(const Error& error, const char* result, GraphStatus status) {
  std::cerr << "narrowcast: " << error.what() << "\nGraph result: " << result << ".\n";
  return status;
}

}  // namespace

TosaCommand::TosaCommand(CLI::App& app)
    : sub_(*app.add_subcommand("tosa", "Run a TOSA test, in place of Arm's tosa_reference_model")) {
  sub_.footer(
      "Example: narrowcast tosa --test_desc desc.json --precise_mode 1 --output_dir results/\n"
      "Exit status: 0 valid; 1 unpredictable; 2 a graph in error, or bad input or usage.");
  sub_.set_version_flag("-v,--version", "narrowcast " NARROWCAST_VERSION);
  sub_.option_defaults()->take_last();
  sub_.add_option("--test_desc", descriptor_, "A JSON test descriptor")->type_name("FILE");
  sub_.add_option("--flatbuffer_dir", folder_,
                  "Where the graph, inputs and variables are (default: beside the descriptor)");
  sub_.add_option("--output_dir", output_folder_,
                  "Where the outputs go (default: beside the descriptor)");
  sub_.add_option("--tosa_file", given_.graph, "The graph");
  add_files("ifm", given_.inputs, "inputs");
  add_files("ofm", given_.outputs, "outputs");
  add_files("variable", given_.variables, "variables");
  sub_.add_option("-p,--precise_mode", precise_, "Compute every float in FP64 (0 or 1)");
  sub_.add_option("--tosa_level", level_, "The limits to check")
      ->check(CLI::IsMember({"NONE", "EIGHTK"}))
      ->capture_default_str();
  sub_.add_option("--initialize_variable_tensor_from_numpy", reads_variables_,
                  "Start the variables from their files (0 or 1)");
  sub_.add_option("--validate_only", validate_only_, "Only check the graph (0 or 1)");
  sub_.add_option("--eval", evaluates_, "Run the graph (0 or 1)");
  sub_.add_option("--output_tensors", writes_, "Write the outputs (0 or 1)");
  sub_.add_option("--mode", mode_,
                  "Without --precise_mode: fast, or strict to round after each operator")
      ->check(CLI::IsMember({"fast", "strict"}))
      ->capture_default_str();
  sub_.add_option("--threads", threads_, "Threads to use (default: all that it may use)");
  sub_.add_option("--dump_intermediates", dumps_)->group("");
  // These steer the other model's logs, or ask for what is always done.
  for (const char* name :
       {"--operator_fbs", "--fp_format", "-l,--loglevel", "-o,--logfile", "-d,--debugmask"}) {
    sub_.add_option(name)->expected(1)->group("");
  }
  sub_.add_flag("--terminate_early")->group("");
}

void TosaCommand::add_files(const std::string& kind, TosaTest::Files& files,
                            const std::string& what) {
  sub_.add_option("--" + kind + "_name", files.names,
                  "The names of the " + what + ", parted by commas")
      ->delimiter(',')
      ->take_all();
  sub_.add_option("--" + kind + "_file", files.paths, "Their .npy files")
      ->delimiter(',')
      ->take_all();
}

TosaTest TosaCommand::test() const {
  TosaTest test = descriptor_.empty() ? TosaTest{} : TosaTest::read(descriptor_);
  if (!folder_.empty()) test.folder = folder_;
  if (!given_.graph.empty()) test.graph = given_.graph;
  replace_if_given(test.inputs, given_.inputs);
  replace_if_given(test.outputs, given_.outputs);
  replace_if_given(test.variables, given_.variables);
  return test;
}

int TosaCommand::run() const {
  using Extent = TosaRunOptions::Extent;
  if (dumps_) throw Error("--dump_intermediates is not supported; make those tensors outputs");
  TosaRunOptions options{.session = {precise_ ? Mode::kPrecise : parse_mode(mode_), threads_},
                         .level = level_ == "NONE" ? TosaLevel::kNone : TosaLevel::k8K,
                         .output_folder = output_folder_,
                         .reads_variables = reads_variables_};
  if (output_folder_.empty())
    options.output_folder = (std::filesystem::path(".") / descriptor_).parent_path();
  if (!writes_) options.extent = Extent::kRun;
  if (!evaluates_) options.extent = Extent::kReadInputs;
  if (validate_only_) options.extent = Extent::kValidate;
  try {
    run_tosa_test(test(), options);
    return kValid;
  } catch (const Unpredictable& error) {
    return report(error, "UNPREDICTABLE", kUnpredictable);
  } catch (const Error& error) {
    return report(error, "ERROR", kError);
  }
}

}  // namespace narrowcast::cli

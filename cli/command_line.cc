#include "command_line.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <filesystem>
#include <iostream>

#include "commands.h"
#include "language_commands.h"
#include "narrowcast/error.h"
#include "narrowcast/session.h"
#include "tosa_command.h"

namespace narrowcast::cli {
namespace {

class CommandLine {
 public:
  explicit CommandLine(PythonTools python_tools)
      : arguments_{.python_tools = std::move(python_tools)} {
    app_.set_version_flag("--version", "narrowcast " NARROWCAST_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer(
        "Example: narrowcast convert model.onnx --data samples/ --to int8 -o small.onnx\n"
        "Exit status: 0 done and within budget; 1 over budget or a failed check; 2 bad input or "
        "usage.");
    add_convert();
    add_verify();
    add_explain();
    add_run();
    add_generate();
    add_bench();
    add_show();
    add_kernels();
    tosa_ = std::make_unique<TosaCommand>(app_);
    add("operators", "List the ONNX operators that models may use", "", operators_command);
  }

  int run(std::vector<std::string> words) {
    // A script's unset variable leaves `--flag=`, which would take the next flag for its value.
    if (!words.empty() && words[0] == "tosa") {
      std::erase_if(words, [](std::string_view word) {
        return word.starts_with("--") && word.find('=') == word.size() - 1;
      });
    }
    std::ranges::reverse(words);  // CLI11 takes them from the back.
    try {
      app_.parse(std::move(words));
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? kDone : kBadInput;
    }
    if (tosa_->was_named()) return tosa_->run();
    if (!command_) throw Error("name a command; `narrowcast --help` lists them");
    arguments_.words = app_.remaining(true);
    if (arguments_.isa) use_instruction_set(*arguments_.isa);
    export_from_hub(arguments_);
    // The other commands take a language model's graph like any other.
    if (arguments_.hub_model && std::filesystem::is_directory(arguments_.model) &&
        command_ != convert_command && command_ != verify_command && command_ != generate_command)
      arguments_.model += "/model.onnx";
    const Status status = command_(arguments_);
    if (!std::cout.flush()) throw Error("cannot write to standard output");
    return status;
  }

 private:
  using Command = Status (*)(const Arguments&);

  static std::string kind_of_model(Command command) {
    if (command == generate_command) return "A language model's folder, or its Hugging Face id";
    const bool takes_folder = command == convert_command || command == verify_command;
    return std::string(command == convert_command ? "An ONNX file" : "An ONNX or TOSA file") +
           (takes_folder ? ", a language model's folder" : "") + ", or a Hugging Face id or folder";
  }

  CLI::App& add(const std::string& name, const std::string& purpose, const std::string& example,
                Command command) {
    CLI::App& sub = *app_.add_subcommand(name, purpose);
    sub.footer("Example: narrowcast " + name + " " + example);
    sub.callback([this, command] { command_ = command; });
    sub.add_flag("--json", arguments_.json, "Print the result as JSON");
    sub.add_option("--threads", arguments_.threads,
                   "Threads to use (default: all that it may use)");
    sub.add_option("--isa", arguments_.isa, "Vector instruction set (default: the best here)");
    if (command != operators_command && command != kernels_command) {
      sub.add_option("model", arguments_.model, kind_of_model(command))->required();
      sub.add_option("--task", arguments_.task,
                     "What to export of a Hugging Face model, such as feature-extraction");
    }
    return sub;
  }

  // An option that takes one value each time that it is given.
  static void add_repeatable(CLI::App& sub, const std::string& name,
                             std::vector<std::string>& values, const std::string& form,
                             const std::string& purpose) {
    sub.add_option(name, values, purpose)->type_name(form)->allow_extra_args(false);
  }

  CLI::Option* add_data(CLI::App& sub) {
    CLI::Option* data = sub.add_option(
        "--data", arguments_.data,
        "A folder of .npz or .npy files, one such file of stacked samples, an IDX file, or ONNX "
        "test data sets; for a language or hub model, a text file with a sample on each line, or a "
        "folder of pictures or sound");
    add_repeatable(sub, "--carry", arguments_.carry, "OUTPUT=INPUT",
                   "Feed an output back as the next sample's input");
    add_repeatable(sub, "--set", arguments_.fixed, "INPUT=NUMBER",
                   "Give an input one value in every sample");
    return data->type_name("SAMPLES");
  }

  void add_budget(CLI::App& sub) {
    sub.add_option("--budget", arguments_.budget,
                   "Largest error allowed, as 1% or 0.01 (default: int4 10%, int8 and fp8 5%, bf16 "
                   "3%, else 1%)");
    sub.add_option("--metric", arguments_.metric,
                   "What the budget limits: l2, top1, cosine, kl or spectrum (default: kl for a "
                   "language model, else l2)");
  }

  void add_report(CLI::App& sub) {
    sub.add_option("--report", arguments_.report, "An HTML page to write")->type_name("FILE");
  }

  void add_convert() {
    CLI::App& sub =
        add("convert", "Narrow a model as far as an error budget allows",
            "model.onnx --data samples/ --to int8 --budget 5% -o small.onnx", convert_command);
    add_data(sub);
    add_budget(sub);
    sub.add_option("--to", arguments_.format, "fp16, bf16, int16, int8, fp8, int4 or auto")
        ->capture_default_str();
    sub.add_option("--for", arguments_.target,
                   "Where it will run: narrowcast, onnxruntime, openvino, tensorrt, qnn, tosa or c")
        ->type_name("TARGET")
        ->capture_default_str();
    sub.add_option("--memory", arguments_.memory, "For c: the most working memory that it may take")
        ->type_name("BYTES");
    sub.add_option("--goal", arguments_.goal, "What auto seeks: speed or size")
        ->capture_default_str();
    sub.add_flag("--weights-only", arguments_.weights_only, "Leave all arithmetic wide");
    sub.add_option("--search-samples", arguments_.search_samples,
                   "Search on this many samples, and only calibrate on the others")
        ->check(CLI::Range(1, INT32_MAX));
    add_repeatable(sub, "--keep", arguments_.keep, "PATTERN",
                   "Leave the nodes whose name, output or operator matches");
    sub.add_option("-o,--output", arguments_.output,
                   "The ONNX, .tosa or .c file, or the folder, to write")
        ->required();
    add_report(sub);
  }

  void add_verify() {
    CLI::App& sub = add("verify", "Measure a model's error against the FP64 reference",
                        "model.onnx small.onnx --data more_samples/", verify_command);
    sub.add_option("narrowed", arguments_.narrowed, "Its narrowed form, from any tool");
    sub.add_option("--outputs", arguments_.outputs,
                   "An implementation's outputs, to judge by TOSA's bounds")
        ->type_name("PATH")
        ->excludes("narrowed");
    sub.add_option("--for", arguments_.target, "Also measure in onnxruntime, openvino or qnn")
        ->type_name("TARGET")
        ->excludes("--outputs");
    add_data(sub);
    add_budget(sub);
  }

  void add_explain() {
    CLI::App& sub = add("explain", "Say which nodes the error comes from, and why",
                        "model.onnx --as fp16 --data samples/ --report why.html", explain_command);
    sub.add_option("narrowed", arguments_.narrowed, "Its narrowed form, from any tool");
    sub.add_option("--as", arguments_.as, "Explain converting every node to this format")
        ->type_name("FORMAT");
    add_data(sub);
    add_budget(sub);
    add_report(sub);
  }

  void add_run() {
    CLI::App& sub = add("run", "Run a model, and write one .npz file for each sample",
                        "model.onnx --data samples/ -o results/", run_command);
    add_data(sub)->required();
    sub.add_option("--mode", arguments_.mode, "fast, strict or precise")->capture_default_str();
    sub.add_option("-o,--output", arguments_.output, "The folder to write to")->required();
  }

  void add_generate() {
    CLI::App& sub = add("generate", "Write text with a language model",
                        "smollm-small --prompt \"Why is the sky blue?\"", generate_command);
    Sampling& sampling = arguments_.sampling;
    // An optional would take an empty prompt for none.
    sub.add_option_function<std::string>(
        "--prompt", [this](const std::string& text) { arguments_.prompt = text; },
        "What to answer (default: each line that is typed)");
    CLI::Option* system = sub.add_option("--system", arguments_.system, "A system message");
    sub.add_flag("--raw", arguments_.raw, "Continue the prompt, with no chat template")
        ->excludes(system);
    sub.add_option("--tokens", sampling.max_tokens, "The most tokens to write (default: 512)");
    sub.add_option("--temperature", sampling.temperature,
                   "Zero takes the likeliest token each time")
        ->capture_default_str();
    sub.add_option("--top-p", sampling.top_p, "Draw from the likeliest tokens that add up to this")
        ->capture_default_str();
    sub.add_option("--seed", sampling.seed, "Makes the draws the same every time");
  }

  void add_bench() {
    CLI::App& sub = add("bench", "Time a model in fast mode",
                        "small.onnx --size sequence_length 64 --profile", bench_command);
    sub.add_option("--size", arguments_.sizes, "The size of a dynamic dimension, without --data")
        ->type_name("NAME N")
        ->allow_extra_args(false)
        ->excludes(add_data(sub));
    sub.add_option("--seconds", arguments_.seconds, "How long to measure")
        ->check(CLI::Range(0.0, 3600.0))
        ->capture_default_str();
    sub.add_flag("--profile", arguments_.profile,
                 "Also time each node, against the machine's limits");
  }

  void add_show() {
    CLI::App& sub = add("show", "List a model's inputs, outputs, operators, formats and sizes",
                        "model.onnx", show_command);
    sub.add_flag("--graph", arguments_.graph, "Print the graph in ONNX's textual syntax")
        ->excludes("--json");
  }

  void add_kernels() {
    CLI::App& sub =
        add("kernels", "Check or time single kernels on this processor",
            "--reduction --alg=sum,max --sdt=f16 --mode=P 4096x4096:1x4096", kernels_command);
    sub.allow_extras();
    sub.footer(
        "With no arguments it checks every kernel. Otherwise name a driver (--reduction, "
        "--matmul,\n"
        "--conv, --lstm or --graph), then benchdnn's options, problems and --batch=FILE.\n"
        "--mode=C checks, P times and L lists.\n" +
        sub.get_footer());
  }

  CLI::App app_{"Run neural networks in 16, 8 and 4 bits, fast, and see what that costs.",
                "narrowcast"};
  Arguments arguments_;
  Command command_ = nullptr;
  std::unique_ptr<TosaCommand> tosa_;
};

int complain(const char* message, Status status) {
  std::cerr << "narrowcast: " << message << '\n';
  return status;
}

}  // namespace

int run_command_line(std::vector<std::string> words, PythonTools python_tools) {
  // A limit on file size is then an error like a full disk, and the partial file is removed.
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  try {
    return CommandLine(std::move(python_tools)).run(std::move(words));
  } catch (const Error& error) {
    return complain(error.what(), kBadInput);
  } catch (const std::filesystem::filesystem_error& error) {
    return complain(error.what(), kBadInput);
  } catch (const std::bad_alloc&) {
    return complain("there is not enough memory", kBadInput);
  } catch (const std::exception& error) {
    return complain(error.what(), kInternalError);
  }
}

}  // namespace narrowcast::cli

#include "commands.h"

#include <iostream>

#include "narrowcast/narrowcast.h"
#include "progress_line.h"

namespace narrowcast::cli {
namespace {

template <class Result>
void print(const Result& result, const Arguments& arguments) {
  std::cout << (arguments.json ? to_json(result) : to_text(result));
}

std::optional<double> budget_of(const Arguments& arguments) {
  return arguments.budget ? std::optional(parse_budget(*arguments.budget)) : std::nullopt;
}

Samples samples_for(const Model& model, const Arguments& arguments) {
  if (!arguments.data) {
    throw Error("give real inputs with --data SAMPLES; made-up ones would give false assurance");
  }
  return Samples::open(*arguments.data, model.inputs());
}

}  // namespace

Status convert_command(const Arguments& arguments) {
  ConvertOptions options{parse_format(arguments.format), budget_of(arguments),
                         parse_goal(arguments.goal), arguments.threads};
  const Model model = Model::load(arguments.model);
  const Samples samples = samples_for(model, arguments);
  if (std::error_code absent;
      std::filesystem::equivalent(arguments.model, arguments.output, absent)) {
    throw Error("-o names the original model, which would be lost; choose another file");
  }
  check_writable(arguments.output);
  const Conversion conversion = with_progress([&](const Progress& progress) {
    options.progress = progress;
    return convert(model, samples, options);
  });
  if (conversion.model) conversion.save(arguments.output);
  for (const std::string& warning : conversion.warnings)
    std::cerr << "warning: " << warning << '\n';
  if (!conversion.model) std::cerr << "narrowcast: nothing written: " << conversion.failure << '\n';
  if (conversion.model || arguments.json) print(conversion, arguments);
  return conversion.within_budget() ? kDone : kOverBudget;
}

Status verify_command(const Arguments& arguments) {
  const std::optional<double> budget = budget_of(arguments);
  const Model original = Model::load(arguments.model);
  const Model narrowed = arguments.narrowed ? Model::load(*arguments.narrowed) : original;
  const Samples samples = samples_for(original, arguments);
  const Verdict verdict = with_progress([&](const Progress& progress) {
    return verify(original, narrowed, samples, {budget, arguments.threads, progress});
  });
  print(verdict, arguments);
  return verdict.within_budget() ? kDone : kOverBudget;
}

Status run_command(const Arguments& arguments) {
  const SessionOptions options{parse_mode(arguments.mode), arguments.threads};
  const Model model = Model::load(arguments.model);
  const Samples samples = samples_for(model, arguments);
  const auto paths = with_progress([&](const Progress& progress) {
    return Session(model, options).run_to_folder(samples, arguments.output, progress);
  });
  if (arguments.json) {
    std::cout << to_json("files", {paths.begin(), paths.end()});
  } else {
    std::cout << "wrote " << paths.size() << " .npz to " << arguments.output << '\n';
  }
  return kDone;
}

Status bench_command(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  const Samples samples =
      arguments.data ? samples_for(model, arguments) : timing_sample(model, arguments.sizes);
  try {
    print(bench(model, samples, {arguments.threads, arguments.seconds, arguments.profile}),
          arguments);
  } catch (const Error& error) {
    if (arguments.data) throw;
    throw Error(std::string(error.what()) + "; the input was made up, so try --data or --size");
  }
  return kDone;
}

Status show_command(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  if (arguments.graph) {
    std::cout << model.to_text() << '\n';
  } else {
    print(model.summary(), arguments);
  }
  return kDone;
}

Status operators_command(const Arguments& arguments) {
  if (arguments.json) {
    std::cout << to_json("operators", supported_operators());
  } else {
    for (const std::string& name : supported_operators()) std::cout << name << '\n';
  }
  return kDone;
}

}  // namespace narrowcast::cli

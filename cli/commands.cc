#include "commands.h"

#include <charconv>
#include <iostream>

#include "language_commands.h"
#include "narrowcast/narrowcast.h"
#include "progress_line.h"
#include "results.h"

namespace narrowcast::cli {
namespace {

Judging judging_of(const Arguments& arguments, const Progress& progress) {
  return {arguments.budget ? std::optional(parse_budget(*arguments.budget)) : std::nullopt,
          parse_metric(arguments.metric.value_or("l2")), arguments.threads, progress};
}

// The native program has none, and leaves it to the library to say so.
std::vector<Engine> engines_for(TargetId target, const Arguments& arguments) {
  const auto& open = arguments.python_tools.open_engines;
  return open && target != TargetId::kNarrowcast ? open(target, arguments.threads)
                                                 : std::vector<Engine>();
}

std::vector<std::filesystem::path> sources_of(std::span<const Model> models, const Samples& samples,
                                              const Arguments& arguments) {
  std::vector<std::filesystem::path> sources = source_files(models, samples);
  sources.insert(sources.end(), arguments.sources.begin(), arguments.sources.end());
  return sources;
}

std::pair<std::string, std::string> split_pair(const std::string& text, const std::string& form) {
  const size_t sign = text.rfind('=');
  if (sign == std::string::npos) throw Error("expected " + form + ", but got " + text);
  return {text.substr(0, sign), text.substr(sign + 1)};
}

// The test that --data names, if it is a descriptor for Arm's TOSA model.
std::optional<TosaTest> test_of(const Arguments& arguments) {
  if (!arguments.data || !arguments.data->ends_with(".json")) return std::nullopt;
  return TosaTest::read(*arguments.data);
}

Samples samples_for(const Model& model, const Arguments& arguments) {
  if (!arguments.data) {
    throw Error("give real inputs with --data SAMPLES; made-up ones would give false assurance");
  }
  Feeding feeding{.defaults = model.defaults()};
  for (const std::string& link : arguments.carry)
    feeding.carry.insert(split_pair(link, "--carry OUTPUT=INPUT"));
  for (const std::string& setting : arguments.fixed) {
    const auto [name, number] = split_pair(setting, "--set INPUT=NUMBER");
    const char* end = number.data() + number.size();
    if (number.empty() || std::from_chars(number.data(), end, feeding.fixed[name]).ptr != end) {
      throw Error("expected --set INPUT=NUMBER, but got " + setting);
    }
  }
  if (const auto test = test_of(arguments))
    return Samples::of({test->inputs.read(test->folder, model.inputs())}, model.inputs(),
                       std::move(feeding));
  return Samples::open(*arguments.data, model.inputs(), std::move(feeding));
}

Status judge_outputs(const Model& model, const std::string& path, const Arguments& arguments) {
  const Samples samples = samples_for(model, arguments);
  const std::optional<TosaTest> test = test_of(arguments);
  const Samples outputs =
      test && std::filesystem::is_directory(path)
          ? Samples::of({test->outputs.read(path, model.outputs())}, wide_outputs(model))
          : Samples::open(path, wide_outputs(model));
  const Compliance compliance = with_progress([&](const Progress& progress) {
    return verify_outputs(model, samples, outputs, judging_of(arguments, progress));
  });
  warn(samples.warnings());
  warn(outputs.warnings());
  print(compliance, arguments);
  return compliance.passes() ? kDone : kOverBudget;
}

void save_report(const Explanation& explanation, const Arguments& arguments) {
  const std::string title =
      arguments.hub_model.value_or(std::filesystem::path(arguments.model).filename());
  if (arguments.report) save_html(explanation, title, *arguments.report);
}

}  // namespace

void export_from_hub(Arguments& arguments) {
  const auto& export_model = arguments.python_tools.export_model;
  std::error_code unreadable;
  std::optional<Exported> exported;
  if (export_model && !arguments.model.empty() &&
      !std::filesystem::is_regular_file(arguments.model, unreadable)) {
    exported = export_model(arguments.model, arguments.data, arguments.task,
                            parse_target(arguments.target), arguments.narrowed);
  }
  if (!exported) {
    if (arguments.task) throw Error("--task is for a model of the Hugging Face hub");
    return;
  }
  warn(exported->warnings);
  arguments.hub_model = std::exchange(arguments.model, exported->model);
  arguments.data = exported->data;
  arguments.sources = exported->sources;
}

Status convert_command(const Arguments& arguments) {
  if (std::filesystem::is_directory(arguments.model)) return convert_language_command(arguments);
  const Request request{parse_format(arguments.format), parse_goal(arguments.goal),
                        arguments.weights_only,         arguments.keep,
                        arguments.search_samples,       arguments.report.has_value(),
                        parse_target(arguments.target), arguments.memory};
  const std::vector<Engine> engines = info_of(request.target).is_run
                                          ? engines_for(request.target, arguments)
                                          : std::vector<Engine>();
  const Model model = Model::load(arguments.model);
  check_convertible(model);
  const Samples samples = samples_for(model, arguments);
  const auto sources = sources_of({&model, 1}, samples, arguments);
  if (arguments.report) check_writable(*arguments.report, sources);
  for (const std::filesystem::path& file : output_files(request.target, arguments.output)) {
    check_writable(file, sources);
    if (arguments.report && weakly_canonical(absolute(std::filesystem::path(*arguments.report))) ==
                                weakly_canonical(absolute(file))) {
      throw Error("-o and --report name the same file");
    }
  }
  std::optional<Explanation> explanation;
  const Conversion conversion = with_progress([&](const Progress& progress) {
    Judging judging = judging_of(arguments, progress);
    judging.engines = engines;
    Conversion result = convert(model, samples, request, judging);
    if (result.model && arguments.report) explanation = explain(model, result, samples, judging);
    return result;
  });
  if (conversion.model) conversion.save(arguments.output);
  if (explanation) save_report(*explanation, arguments);
  return conclude(conversion, arguments);
}

Status verify_command(const Arguments& arguments) {
  if (std::filesystem::is_directory(arguments.model)) return verify_language_command(arguments);
  const TargetId target = parse_target(arguments.target);
  const std::vector<Engine> engines = engines_for(target, arguments);
  if (engines.empty() && target != TargetId::kNarrowcast)
    throw Error("this program runs no other engine; use the narrowcast command that pip installs");
  const Model original = Model::load(arguments.model);
  if (arguments.outputs) return judge_outputs(original, *arguments.outputs, arguments);
  const Model narrowed = arguments.narrowed ? Model::load(*arguments.narrowed) : original;
  const Samples samples = samples_for(original, arguments);
  const Verdict verdict = with_progress([&](const Progress& progress) {
    Judging judging = judging_of(arguments, progress);
    judging.engines = engines;
    return verify(original, narrowed, samples, judging);
  });
  return conclude(verdict, arguments);
}

Status explain_command(const Arguments& arguments) {
  if (arguments.narrowed.has_value() == arguments.as.has_value()) {
    throw Error("give either a narrowed model, or --as FORMAT to see what converting would do");
  }
  std::vector models{Model::load(arguments.model)};
  if (arguments.narrowed) models.push_back(Model::load(*arguments.narrowed));
  const Samples samples = samples_for(models[0], arguments);
  if (arguments.report) check_writable(*arguments.report, sources_of(models, samples, arguments));
  const Explanation explanation = with_progress([&](const Progress& progress) {
    const Judging judging = judging_of(arguments, progress);
    return arguments.as ? explain(models[0], parse_format(*arguments.as), samples, judging)
                        : explain(models[0], models[1], samples, judging);
  });
  save_report(explanation, arguments);
  warn(explanation.verdict.warnings);
  print(explanation, arguments);
  return explanation.verdict.within_budget() ? kDone : kOverBudget;
}

Status run_command(const Arguments& arguments) {
  const SessionOptions options{parse_mode(arguments.mode), arguments.threads};
  const Model model = Model::load(arguments.model);
  const Samples samples = samples_for(model, arguments);
  warn(samples.warnings());
  const auto paths = with_progress([&](const Progress& progress) {
    return Session(model.fed_by(samples), options)
        .run_to_folder(samples, arguments.output, progress);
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
  warn(samples.warnings());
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

Status kernels_command(const Arguments& arguments) {
  const auto print_result = [&](const KernelResult& result, const KernelCheck& check) {
    if (!arguments.json) std::cout << to_text(result, check) << std::flush;
  };
  const KernelCheck check = check_kernels(arguments.words, arguments.threads, print_result);
  print(check, arguments);
  return check.failures() == 0 ? kDone : kOverBudget;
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

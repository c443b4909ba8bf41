#include "language_commands.h"

#include <unistd.h>

#include <chrono>

#include "narrowcast/narrowcast.h"
#include "progress_line.h"
#include "results.h"

namespace narrowcast::cli {
namespace {

const PythonTools& python_tools(const Arguments& arguments) {
  if (!arguments.python_tools.open_tokenizer) {
    throw Error(
        "this program has no tokenizer; use the narrowcast command that "
        "`pip install narrowcast[text]` installs");
  }
  return arguments.python_tools;
}

std::vector<Tokens> texts_of(const Arguments& arguments) {
  if (!arguments.data) throw Error("give real text with --data FILE, with one sample on each line");
  if (arguments.report || arguments.outputs || !arguments.carry.empty() ||
      !arguments.fixed.empty() || arguments.search_samples > 0 || arguments.memory ||
      parse_target(arguments.target) != TargetId::kNarrowcast) {
    throw Error(
        "--for, --report, --outputs, --carry, --set and --search-samples are not for a language "
        "model");
  }
  return python_tools(arguments).read_texts(arguments.model, *arguments.data);
}

Judging language_judging_of(const Arguments& arguments, const Progress& progress) {
  return {arguments.budget ? std::optional(parse_budget(*arguments.budget)) : std::nullopt,
          parse_language_metric(arguments.metric.value_or("kl")), arguments.threads, progress};
}

// Shows a text as it comes, and returns it.
std::string show(TextStream stream, const Arguments& arguments) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  Answer answer;
  while (const std::optional<std::string> piece = stream.next()) {
    if (answer.text.empty()) answer.seconds_to_first_token = elapsed();
    answer.text += *piece;
    if (!arguments.json) std::cout << as_plain_text(*piece) << std::flush;
  }
  answer.seconds = elapsed();
  answer.counts = stream.counts();
  std::cout << (arguments.json ? to_json(answer) : "\n") << std::flush;
  using enum GenerationCounts::Ending;
  if (answer.counts.ending == kContext) warn({"the text has filled the model's context"});
  if (answer.counts.ending == kMaxTokens && !arguments.sampling.max_tokens)
    warn({"the text was cut short; --tokens allows a longer one"});
  return answer.text;
}

}  // namespace

Status generate_command(const Arguments& arguments) {
  constexpr int64_t kUsualTokens = 512;
  const PythonTools& tools = python_tools(arguments);
  const Generator generator(arguments.model, {arguments.threads});
  const Tokenizer tokenizer = tools.open_tokenizer(arguments.model);
  Sampling sampling = arguments.sampling;
  sampling.max_tokens = sampling.max_tokens.value_or(kUsualTokens);
  const bool chats = !arguments.raw && (tokenizer.encode_chat || arguments.system);
  std::vector<Message> messages;
  if (arguments.system) messages.push_back({"system", *arguments.system});
  const auto answer = [&](const std::string& prompt) {
    if (!chats) {
      show(generator.complete(tokenizer, prompt, sampling), arguments);
      return;
    }
    messages.push_back({"user", prompt});
    messages.push_back(
        {"assistant", show(generator.chat(tokenizer, messages, sampling), arguments)});
  };
  if (arguments.prompt) {
    if (arguments.prompt->empty()) throw Error("the prompt is empty");
    answer(*arguments.prompt);
    return kDone;
  }
  const auto read_turn = [](std::string& line) {
    if (isatty(STDIN_FILENO) != 0) std::cerr << "> " << std::flush;
    return static_cast<bool>(std::getline(std::cin, line));
  };
  for (std::string line; read_turn(line);) {
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);  // A byte-order mark.
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) answer(line);
  }
  return kDone;
}

Status convert_language_command(const Arguments& arguments) {
  const Request request{parse_format(arguments.format), parse_goal(arguments.goal),
                        arguments.weights_only, arguments.keep};
  check_language_output(arguments.output);
  if (std::error_code missing;
      arguments.hub_model &&
      std::filesystem::equivalent(*arguments.hub_model, arguments.output, missing)) {
    throw Error("-o names the original model's folder");
  }
  const std::vector<Tokens> texts = texts_of(arguments);
  const Conversion conversion = with_progress([&](const Progress& progress) {
    return convert_language_model(arguments.model, texts, request,
                                  language_judging_of(arguments, progress));
  });
  if (conversion.model) conversion.save(arguments.output);
  return conclude(conversion, arguments);
}

Status verify_language_command(const Arguments& arguments) {
  const std::vector<Tokens> texts = texts_of(arguments);
  const Verdict verdict = with_progress([&](const Progress& progress) {
    return verify_language_model(arguments.model, arguments.narrowed.value_or(arguments.model),
                                 texts, language_judging_of(arguments, progress));
  });
  return conclude(verdict, arguments);
}

}  // namespace narrowcast::cli

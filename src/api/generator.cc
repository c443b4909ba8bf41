#include "narrowcast/generator.h"

#include <mutex>

#include "base/errors.h"
#include "language/decoder.h"
#include "language/drafts.h"
#include "language/folder.h"
#include "language/sampler.h"
#include "onnx_io/onnx_io.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

language::Decoder load_decoder(const std::filesystem::path& file, int64_t context, bool screens,
                               ThreadPool& pool) {
  ir::Module module = onnx_io::load(file);
  return with_context(printable(file.string()), [&] {
    language::Arithmetic arithmetic = language::Arithmetic::read(module.metadata);
    if (!screens) arithmetic.screen_bits = 0;
    return language::Decoder(language::token_graph(std::move(module), context), arithmetic, pool);
  });
}

}  // namespace

struct Generator::Engine {
  Engine(const std::filesystem::path& file, const GeneratorOptions& options)
      : configuration(language::read_configuration(file.parent_path())),
        pool(options.threads),
        decoder(load_decoder(file, configuration.context, options.screen, pool)),
        drafts(options.drafts && decoder.is_batch_invariant()) {}

  language::Configuration configuration;
  ThreadPool pool;
  language::Decoder decoder;
  bool drafts;
  /// Guards the decoder.
  std::mutex turn;
};

struct Generation::State {
  using Ending = GenerationCounts::Ending;

  // Finds the next token, and as many more as a draft has guessed right.
  void step() {
    const int64_t length = std::ssize(text);
    Tokens draft = engine->drafts && counts.steps > 0 ? language::draft_after(text) : Tokens{};
    draft.resize(std::min(std::ssize(draft), limit - length - 1));
    Tokens run = text;
    run.insert(run.end(), draft.begin(), draft.end());
    const auto choose = [&](const Tensor& logits) {
      for (int64_t row = 0; row < logits.shape()[0]; ++row) {
        const size_t taken = text.size() - length;
        if (has_stopped || (taken > 0 && text.back() != draft[taken - 1])) return;
        const Token token = sampler.choose(
            {selected(logits, 0, row).data<float>(), static_cast<size_t>(logits.shape()[1])});
        has_stopped = std::ranges::count(stop, token) > 0;
        if (!has_stopped) text.push_back(token);
      }
    };
    const int64_t reused = engine->decoder.run(run, 1 + std::ssize(draft), choose);
    if (counts.steps++ == 0) counts.reused_tokens = reused;
  }

  std::shared_ptr<Generator::Engine> engine;
  language::Sampler sampler;
  Tokens stop;
  /// The prompt, and the tokens that have been found.
  Tokens text;
  /// The most that those may be, and why.
  int64_t limit = 0;
  Ending at_limit = Ending::kContext;
  GenerationCounts counts;
  bool has_stopped = false;
};

std::optional<Token> Generation::next() {
  State& state = *state_;
  const std::scoped_lock lock(state.engine->turn);
  GenerationCounts& counts = state.counts;
  const int64_t place = counts.prompt_tokens + counts.tokens;
  if (place == std::ssize(state.text) && place < state.limit && !state.has_stopped) state.step();
  if (place == std::ssize(state.text)) {
    counts.ending = state.has_stopped ? State::Ending::kStopToken : state.at_limit;
    return std::nullopt;
  }
  ++counts.tokens;
  return state.text[place];
}

const GenerationCounts& Generation::counts() const { return state_->counts; }

Generator::Generator(const std::filesystem::path& folder, const GeneratorOptions& options)
    : engine_(std::make_shared<Engine>(language::model_file(folder), options)) {}

int64_t Generator::context() const { return engine_->configuration.context; }

int64_t Generator::vocabulary() const { return engine_->decoder.vocabulary(); }

const Tokens& Generator::stop_tokens() const { return engine_->configuration.stop; }

Generation Generator::generate(Tokens prompt, const Sampling& sampling) const {
  const int64_t length = std::ssize(prompt);
  if (length == 0) fail("the prompt is empty; it needs at least one token");
  if (length >= context()) {
    fail("the prompt has {} tokens, but the model's context is {}, with those that it writes",
         length, context());
  }
  engine_->decoder.check_tokens(prompt);
  const int64_t wanted = sampling.max_tokens.value_or(context());
  if (wanted < 0) fail("the number of tokens must be zero or more, not {}", wanted);
  const bool fits = wanted <= context() - length;
  using Ending = GenerationCounts::Ending;
  return Generation(std::make_shared<Generation::State>(
      Generation::State{engine_,
                        language::Sampler(sampling),
                        sampling.stop.value_or(stop_tokens()),
                        std::move(prompt),
                        fits ? length + wanted : context(),
                        fits ? Ending::kMaxTokens : Ending::kContext,
                        {.prompt_tokens = length}}));
}

TextStream Generator::complete(const Tokenizer& tokenizer, const std::string& text,
                               const Sampling& sampling) const {
  const Tokens prompt = tokenizer.encode(text);
  return {generate(prompt, sampling), tokenizer, prompt};
}

TextStream Generator::chat(const Tokenizer& tokenizer, const std::vector<Message>& messages,
                           const Sampling& sampling) const {
  if (!tokenizer.encode_chat)
    fail("the model has no chat template, so it can only continue a text");
  if (messages.empty()) fail("there is no message to answer");
  return {generate(tokenizer.encode_chat(messages), sampling), tokenizer};
}

Tensor Generator::logits(std::span<const Token> tokens) const {
  const int64_t count = std::ssize(tokens);
  if (count > context())
    fail("there are {} tokens, but the model's context is {}", count, context());
  Tensor all = Tensor::empty(DType::kF32, {count, vocabulary()});
  int64_t done = 0;
  const std::scoped_lock lock(engine_->turn);
  engine_->decoder.run(tokens, count, [&](const Tensor& logits) {
    copy(logits, sliced(all, 0, done, logits.shape()[0]), engine_->pool);
    done += logits.shape()[0];
  });
  return all;
}

}  // namespace narrowcast

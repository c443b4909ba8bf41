#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "narrowcast/generation.h"
#include "narrowcast/tensor.h"

namespace narrowcast {

struct Message {
  /// "system", "user" or "assistant".
  std::string role;
  std::string content;
};

/// A model's own way between text and tokens. The Python package makes one from a model's folder
/// with Hugging Face's tokenizers and Jinja; a C++ program wraps the library that it prefers.
struct Tokenizer {
  /// With the tokens that the model wants around any text.
  std::function<Tokens(const std::string& text)> encode;
  /// Fills the chat template, ready for the assistant's answer. Empty if the model has none.
  std::function<Tokens(const std::vector<Message>& messages)> encode_chat;
  /// Without special tokens, and with U+FFFD for a character that is cut short.
  std::function<std::string(const Tokens& tokens)> decode;
};

/// One text that is being written. It keeps its generator's model alive.
class Generation {
 public:
  struct State;
  explicit Generation(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// The next token, as soon as it is known. Nothing once the text has ended.
  std::optional<Token> next();
  const GenerationCounts& counts() const;

 private:
  std::shared_ptr<State> state_;
};

/// A generation as text. One thread reads it at a time.
class TextStream {
 public:
  /// `before` are the tokens that the text continues, on which its first space may depend.
  TextStream(Generation generation, Tokenizer tokenizer, Tokens before = {});

  /// The next piece, which is whole characters of UTF-8. Nothing once the text has ended.
  std::optional<std::string> next();
  const GenerationCounts& counts() const { return generation_.counts(); }

 private:
  Generation generation_;
  Tokenizer tokenizer_;
  /// The last that were given as text, and then those that are waiting.
  Tokens tokens_;
  size_t given_;
};

struct GeneratorOptions {
  /// Zero means one for each processor that the process may use.
  int threads = 0;
  /// Checks guesses at the next few tokens in one step. That never changes a result.
  bool drafts = true;
  /// Screens the output head, if the model was converted to allow it.
  bool screen = true;
};

/// A language model with its cache. A prompt that starts like the last text reuses what the cache
/// holds of that. Threads may share a generator, and then take turns.
class Generator {
 public:
  /// `folder` holds model.onnx and config.json, as Optimum or convert() writes them.
  explicit Generator(const std::filesystem::path& folder, const GeneratorOptions& options = {});

  /// The most tokens that a prompt and its continuation may have.
  int64_t context() const;
  int64_t vocabulary() const;
  const Tokens& stop_tokens() const;

  /// Fails at once for a prompt that is empty, or leaves no room in the context.
  Generation generate(Tokens prompt, const Sampling& sampling = {}) const;
  /// Continues `text`.
  TextStream complete(const Tokenizer& tokenizer, const std::string& text,
                      const Sampling& sampling = {}) const;
  /// The assistant's answer to `messages`.
  TextStream chat(const Tokenizer& tokenizer, const std::vector<Message>& messages,
                  const Sampling& sampling = {}) const;

  /// fp32 [tokens, vocabulary]: the very logits that generate() chooses from.
  Tensor logits(std::span<const Token> tokens) const;

  struct Engine;

 private:
  std::shared_ptr<Engine> engine_;
};

}  // namespace narrowcast

#include "language_bindings.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "gil.h"
#include "narrowcast/narrowcast.h"

namespace nb = nanobind;

namespace narrowcast {
namespace {

// A command's words need not be UTF-8, so text goes to Python as bytes, where that is told.
using TextBytes = std::vector<std::pair<nb::bytes, nb::bytes>>;

nb::bytes bytes_of_text(const std::string& text) { return nb::bytes(text.data(), text.size()); }

template <class Stream>
void bind_stream(nb::module_& module, const char* name) {
  nb::class_<Stream>(module, name)
      .def("next", &Stream::next, WithoutGil())
      .def("counts_json", [](const Stream& stream) { return to_json(stream.counts()); });
}

}  // namespace

Tokenizer tokenizer_of(nb::object source) {
  const std::shared_ptr<nb::object> held(new nb::object(std::move(source)), [](nb::object* object) {
    const nb::gil_scoped_acquire gil;
    delete object;
  });
  Tokenizer tokenizer;
  tokenizer.encode = [held](const std::string& text) {
    return in_python([&] { return nb::cast<Tokens>(held->attr("encode")(bytes_of_text(text))); });
  };
  tokenizer.decode = [held](const Tokens& tokens) {
    return in_python([&] { return nb::cast<std::string>(held->attr("decode")(tokens)); });
  };
  if (!nb::cast<bool>(held->attr("has_template"))) return tokenizer;
  tokenizer.encode_chat = [held](const std::vector<Message>& messages) {
    return in_python([&] {
      TextBytes pairs;
      for (const auto& [role, content] : messages)
        pairs.emplace_back(bytes_of_text(role), bytes_of_text(content));
      return nb::cast<Tokens>(held->attr("encode_chat")(pairs));
    });
  };
  return tokenizer;
}

void bind_language(nb::module_& module) {
  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init<std::optional<int64_t>, double, double, std::optional<uint64_t>,
                    std::optional<Tokens>>(),
           nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
  nb::class_<Tokenizer>(module, "Tokenizer").def_static("of", tokenizer_of);
  bind_stream<Generation>(module, "Generation");
  bind_stream<TextStream>(module, "TextStream");
  nb::class_<Generator>(module, "Generator")
      .def(
          "__init__",
          [](Generator* self, const std::filesystem::path& folder, int threads, bool drafts,
             bool screen) { new (self) Generator(folder, {threads, drafts, screen}); },
          WithoutGil())
      .def("context", &Generator::context)
      .def("vocabulary", &Generator::vocabulary)
      .def("stop_tokens", &Generator::stop_tokens)
      .def("generate", &Generator::generate)
      .def("complete", &Generator::complete)
      .def("chat",
           [](const Generator& generator, const Tokenizer& tokenizer,
              const std::vector<std::pair<std::string, std::string>>& pairs,
              const Sampling& sampling) {
             std::vector<Message> messages;
             messages.reserve(pairs.size());
             for (const auto& [role, content] : pairs) messages.push_back({role, content});
             return generator.chat(tokenizer, messages, sampling);
           })
      .def(
          "logits",
          [](const Generator& generator, const Tokens& tokens) { return generator.logits(tokens); },
          WithoutGil());
  module.def(
      "convert_language_model",
      [](const std::filesystem::path& folder, const std::vector<Tokens>& texts,
         const Request& request, const Judging& judging) {
        return convert_language_model(folder, texts, request, judging);
      },
      WithoutGil());
  module.def(
      "verify_language_model",
      [](const std::filesystem::path& original, const std::filesystem::path& narrowed,
         const std::vector<Tokens>& texts, const Judging& judging) {
        return verify_language_model(original, narrowed, texts, judging);
      },
      WithoutGil());
}

}  // namespace narrowcast

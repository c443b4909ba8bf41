#include "language/folder.h"

#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/files.h"
#include "onnx_io/onnx_io.h"

namespace narrowcast::language {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kModelFile = "model.onnx";
constexpr const char* kOtherFiles[] = {"config.json",         "generation_config.json",
                                       "tokenizer.json",      "tokenizer_config.json",
                                       "tokenizer.model",     "special_tokens_map.json",
                                       "chat_template.jinja", "vocab.json",
                                       "added_tokens.json",   "merges.txt"};

Json read_object(const fs::path& path) {
  try {
    Json object = Json::parse(map_file(path).bytes);
    if (!object.is_object()) fail("{}: expected a JSON object", printable(path.string()));
    return object;
  } catch (const Json::exception& error) {
    fail("{}: {}", printable(path.string()), printable(error.what()));
  }
}

int64_t context_of(const Json& config) {
  constexpr int64_t kLongest = 1 << 24;
  for (const char* key : {"max_position_embeddings", "n_positions", "n_ctx", "max_seq_len"}) {
    const Json value = config.value(key, Json());
    if (value.is_null()) continue;
    if (!value.is_number_integer() || value < 4 || value > kLongest)
      fail("config.json: {} must be from 4 to {}, not {}", key, kLongest, printable(value.dump()));
    return value;
  }
  fail("config.json has no max_position_embeddings, which tells how long a text may be");
}

void add_stop_tokens(const Json& config, Tokens& stop) {
  // A number reads as a list of one, and null as none.
  for (const Json& token : config.value("eos_token_id", Json())) {
    if (!token.is_number_integer()) fail("eos_token_id cannot be {}", printable(token.dump()));
    if (std::ranges::count(stop, token.get<Token>()) == 0) stop.push_back(token);
  }
}

}  // namespace

fs::path model_file(const fs::path& folder) {
  if (!fs::is_directory(folder)) {
    fail("{} is not a folder; a language model is one with {}, config.json and a tokenizer",
         printable(folder.string()), kModelFile);
  }
  if (!fs::exists(folder / kModelFile)) {
    fail("{} has no {}; make one with `optimum-cli export onnx`", printable(folder.string()),
         kModelFile);
  }
  return folder / kModelFile;
}

Configuration read_configuration(const fs::path& folder) {
  const Json config = read_object(folder / "config.json");
  Configuration configuration{context_of(config)};
  if (const fs::path more = folder / "generation_config.json"; fs::exists(more))
    add_stop_tokens(read_object(more), configuration.stop);
  add_stop_tokens(config, configuration.stop);
  return configuration;
}

void check_folder_writable(const fs::path& target, const fs::path& source) {
  const std::string name = printable(target.string());
  if (!fs::exists(target)) {
    const fs::path whole = fs::absolute(target).lexically_normal();
    check_replaceable(whole.has_filename() ? whole : whole.parent_path());
    return;
  }
  if (!fs::is_directory(target)) fail("{} is a file, but a language model is a folder", name);
  if (fs::equivalent(target, source)) fail("{} is the model that is being converted", name);
  if (!fs::is_empty(target) && !fs::exists(target / kModelFile))
    fail("{} holds other files than a model's; name a new folder", name);
  check_replaceable(target / kModelFile);
}

void save_folder(const ir::Module& module, const fs::path& source, const fs::path& target) {
  check_folder_writable(target, source);
  fs::create_directory(target);
  const std::vector<fs::path> sources(module.metadata.files.begin(), module.metadata.files.end());
  check_distinct(std::array{target / kModelFile}, sources);
  onnx_io::save(module, target / kModelFile, sources);
  for (const char* name : kOtherFiles) {
    // One that is left from another model would be taken for this one's.
    if (fs::exists(source / name)) {
      replace_file(target / name, map_file(source / name).bytes);
    } else {
      fs::remove(target / name);
    }
  }
}

}  // namespace narrowcast::language

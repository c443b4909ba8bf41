#include "language/folder.h"

#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/files.h"
#include "language/arithmetic.h"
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

OtherFiles read_other_files(const fs::path& folder) {
  OtherFiles files;
  for (const char* name : kOtherFiles) {
    if (fs::exists(folder / name)) files[name] = map_file(folder / name).bytes;
  }
  return files;
}

void check_folder_writable(const fs::path& folder) {
  const std::string name = printable(folder.string());
  if (!fs::exists(folder)) {
    const fs::path whole = fs::absolute(folder).lexically_normal();
    check_replaceable(whole.has_filename() ? whole : whole.parent_path());
    return;
  }
  if (!fs::is_directory(folder)) fail("{} is a file, but a language model is a folder", name);
  const fs::path model = folder / kModelFile;
  if (!fs::is_empty(folder) &&
      !(fs::exists(model) && Arithmetic::is_recorded_in(onnx_io::load(model).metadata))) {
    fail("{} holds files that are no earlier result; name a new folder", name);
  }
  check_replaceable(model);
}

void save_folder(const ir::Module& module, const OtherFiles& others, const fs::path& folder) {
  check_folder_writable(folder);
  fs::create_directory(folder);
  const std::vector<fs::path> sources(module.metadata.files.begin(), module.metadata.files.end());
  check_distinct(std::array{folder / kModelFile}, sources);
  onnx_io::save(module, folder / kModelFile, sources);
  for (const auto& [name, bytes] : others) replace_file(folder / name, bytes);
  // One that is left from the earlier model would be taken for this one's.
  for (const char* name : kOtherFiles) {
    if (!others.contains(name)) fs::remove(folder / name);
  }
}

}  // namespace narrowcast::language

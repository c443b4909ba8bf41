#include "narrowcast/model.h"

#include "api/load.h"
#include "base/errors.h"
#include "base/files.h"
#include "onnx_io/onnx_io.h"
#include "onnx_io/other_domains.h"
#include "rewrite/rewriter.h"
#include "tosa/import.h"

namespace narrowcast {

Model load_tosa(const std::filesystem::path& path, TosaLevel level) {
  const MappedFile file = map_file(path);
  ir::Module module =
      with_context(printable(path.string()), [&] { return tosa::parse(file.bytes, level); });
  module.metadata.files = {path.string()};
  return {std::move(module), std::ssize(file.bytes)};
}

void refuse_tosa(const Model& model, std::string_view action) {
  if (model.module().is_tosa()) fail("a TOSA model cannot be {}; only an ONNX model can", action);
}

Model::Model(ir::Module module, int64_t bytes)
    : module_(std::make_shared<const ir::Module>(std::move(module))), bytes_(bytes) {}

Model Model::load(const std::filesystem::path& path) {
  if (path.extension() == ".c")
    fail("C cannot be read back; convert for the target tosa, whose file gives the same bits");
  if (path.extension() == ".tosa" || tosa::is_tosa(map_file(path).bytes))
    return load_tosa(path, TosaLevel::kNone);
  ir::Module module = onnx_io::load(path);
  const int64_t external = module.metadata.external_bytes;
  return {std::move(module), static_cast<int64_t>(std::filesystem::file_size(path)) + external};
}

Model Model::from_bytes(std::string_view bytes) {
  return {tosa::is_tosa(bytes) ? tosa::parse(bytes) : onnx_io::parse(bytes), std::ssize(bytes)};
}

Model Model::from_text(const std::string& text) {
  return from_bytes(onnx_io::serialize(onnx_io::parse_text(text)));
}

std::string Model::to_bytes() const {
  refuse_tosa(*this, "written");
  return onnx_io::serialize(*module_);
}

std::string Model::to_text(int64_t most_elements) const {
  return onnx_io::to_text(*module_, most_elements);
}

void Model::save(const std::filesystem::path& path) const {
  refuse_tosa(*this, "written");
  const std::vector<std::string>& files = module_->metadata.files;
  onnx_io::save(*module_, path, std::vector<std::filesystem::path>(files.begin(), files.end()));
}

const std::vector<Port>& Model::inputs() const { return module_->inputs; }

const std::vector<Port>& Model::outputs() const { return module_->outputs; }

Model Model::with_inputs(std::span<const std::string> names) const {
  ir::Module module = *module_;
  auto& overridable = module.metadata.overridable;
  for (const std::string& name : names) {
    const auto found =
        std::ranges::find(overridable, name, [](auto& entry) { return entry.first.name; });
    if (found == overridable.end()) fail("{} is no weight that may be replaced", in_quotes(name));
    const auto [port, id] = *found;
    overridable.erase(found);
    module.values[id] = {name, {port.dtype, port.shape}};
    module.inputs.push_back(port);
    module.graph.inputs.push_back(id);
  }
  // Infers the types afresh, as some followed from the weights' values.
  Rewriter::apply(module, [](Rewriter&, Node&) { return false; });
  return {std::move(module), bytes_};
}

std::vector<DefaultInput> Model::defaults() const {
  std::vector<DefaultInput> defaults;
  for (const auto& [port, id] : module_->metadata.overridable) {
    if (const Tensor* value = module_->constant(id)) defaults.push_back({port, *value});
  }
  return defaults;
}

Model Model::fed_by(const Samples& samples) const {
  std::vector<std::string> names;
  const ir::Metadata& metadata = module_->metadata;
  for (const Port& port : samples.inputs()) {
    const auto is_it = [&](const auto& entry) { return entry.first.name == port.name; };
    if (std::ranges::any_of(metadata.overridable, is_it)) names.push_back(port.name);
  }
  if (names.empty() && !metadata.writes_overridable) return *this;
  ir::Module module = with_inputs(names).module();
  module.metadata.writes_overridable = false;
  return {std::move(module), bytes_};
}

Model Model::with_defaults(std::span<const DefaultInput> defaults) const {
  ir::Module module = *module_;
  module.metadata.overridable.clear();
  for (const auto& [port, value] : defaults) {
    const auto found = std::ranges::find(module.inputs, port.name, &Port::name);
    if (found == module.inputs.end()) continue;
    const auto id = module.graph.inputs.begin() + (found - module.inputs.begin());
    module.values[*id].constant = value;
    module.values[*id].type.shape = value.shape();
    module.metadata.overridable.emplace_back(*found, *id);
    module.metadata.writes_overridable = true;
    module.inputs.erase(found);
    module.graph.inputs.erase(id);
  }
  return module.metadata.overridable.empty() ? *this : Model(std::move(module), bytes_);
}

const std::vector<std::string>& Model::files() const { return module_->metadata.files; }

ModelMetadata Model::metadata() const {
  const ir::Metadata& own = module_->metadata;
  return {own.producer, own.graph_name, own.documentation,
          own.domain,   own.version,    {own.properties.begin(), own.properties.end()}};
}

ModelSummary Model::summary() const {
  ModelSummary summary{inputs(), outputs(), module_->opset, bytes_};
  for (const auto& [port, id] : module_->metadata.overridable) summary.overridable.push_back(port);
  ir::for_each_node(module_->graph, [&](const ir::Node& node) {
    ++summary.operators[onnx_io::qualified_name(node.op)];
  });
  summary.tosa_version = module_->metadata.tosa_version;
  if (module_->is_tosa()) summary.operators = tosa::as_written(summary.operators);
  for (const ir::Variable& variable : module_->variables) {
    summary.variables.push_back(
        {variable.name, module_->dtype(variable.before), module_->shape(variable.before)});
  }
  for (const ir::Value& value : module_->values) {
    if (!value.constant) continue;
    ModelSummary::Weights& weights = summary.weights[value.constant.dtype()];
    weights.elements += value.constant.size();
    weights.bytes += onnx_io::stored_bytes(value.constant.dtype(), value.constant.shape());
  }
  return summary;
}

std::vector<std::filesystem::path> source_files(std::span<const Model> models,
                                                const Samples& samples) {
  std::vector<std::filesystem::path> files = samples.files();
  for (const Model& model : models) {
    files.insert(files.end(), model.files().begin(), model.files().end());
  }
  return files;
}

void check_writable(const std::filesystem::path& path,
                    std::span<const std::filesystem::path> sources) {
  check_replaceable(path);
  check_distinct({&path, 1}, sources);
}

std::vector<std::string> supported_operators() {
  std::vector<std::string> names;
  for (size_t index = 0; index < ir::op_count(); ++index) {
    const auto op = static_cast<ir::Op>(index);
    if (!is_read_from_onnx(op)) continue;
    // One experimental operator shares its name with its successor.
    std::string name = onnx_io::qualified_name(op);
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace narrowcast

#include <onnx/defs/printer.h>
#include <onnx/onnx_pb.h>

#include <limits>

#include "base/errors.h"
#include "onnx_io/export.h"
#include "onnx_io/onnx_io.h"

namespace narrowcast::onnx_io {
namespace {

template <class Proto>
std::string print(const Proto& proto, int digits = std::numeric_limits<float>::max_digits10) {
  std::ostringstream text;
  text.precision(digits);
  text << proto;
  return text.str();
}

// Such as "{1,2}". The syntax gives the small formats as their bits, which libonnx parses but
// prints only as integers.
std::string print_values(onnx::TensorProto constant) {
  const DType dtype = ir::dtype_numbered(constant.data_type());
  if (is_half(dtype) || is_code(dtype)) constant.set_data_type(onnx::TensorProto::UINT16);
  const std::string text = dtype == DType::kF64
                               ? print(constant, std::numeric_limits<double>::max_digits10)
                               : print(constant);
  return text.substr(std::min(text.size(), text.rfind('{')));
}

}  // namespace

std::string to_text(const ir::Module& module, int64_t most_elements) {
  onnx::ModelProto model = to_printable_proto(module, most_elements);
  onnx::GraphProto& graph = *model.mutable_graph();
  std::string constants;
  auto given = graph.initializer().begin();
  for (const onnx::ValueInfoProto& declared : graph.value_info()) {
    constants += (constants.empty() ? "\n<\n   " : ",\n   ") + print(declared);
    if (given != graph.initializer().end() && given->name() == declared.name()) {
      constants += " = " + print_values(*given++);
    }
  }
  graph.clear_initializer();
  graph.clear_value_info();
  std::string text = print(model);
  if (!constants.empty()) text.insert(std::min(text.size(), text.find("{\n")), constants + "\n> ");
  // A model's names may hold anything, and this text goes to terminals.
  return without_controls(text);
}

}  // namespace narrowcast::onnx_io

#include "tosa/scales.h"

#include <zlib.h>

#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "ops/expansion.h"
#include "rewrite/rewriter.h"
#include "tensor/views.h"

namespace narrowcast::tosa {
namespace {

using ops::Term;
using Document = nlohmann::ordered_json;

constexpr int kScalesVersion = 1;

Document edges_to_json(const std::vector<Scales::Edge>& edges) {
  Document list = Document::array();
  for (const auto& [name, dtype, scale, zero_point] : edges)
    list.push_back(
        {{"name", name}, {"type", name_of(dtype)}, {"scale", scale}, {"zero_point", zero_point}});
  return list;
}

float checked_scale(float scale) {
  if (!std::isnormal(scale) || scale < 0) fail("a scale cannot be {}", scale);
  return scale;
}

std::vector<Scales::Edge> parse_edges(const Document& list) {
  std::vector<Scales::Edge> edges;
  for (const Document& edge : list) {
    edges.push_back({edge.at("name"), edge.at("type") == "int8" ? DType::kI8 : DType::kI16,
                     checked_scale(edge.at("scale")), edge.at("zero_point")});
  }
  return edges;
}

Dims parse_dims(const ir::Ints& list) { return {list.begin(), list.end()}; }

ir::Ints as_list(const Dims& dims) { return {dims.begin(), dims.end()}; }

void check_edges(const std::vector<Scales::Edge>& edges, const std::vector<Port>& ports) {
  const auto agree = [](const Scales::Edge& edge, const Port& port) {
    return edge.name == port.name && edge.dtype == port.dtype;
  };
  if (!std::ranges::equal(edges, ports, agree)) fail("these are the scales of another graph");
}

// QuantizeLinear or DequantizeLinear along the last axis.
Term mapped(ir::Op op, Term x, DType codes, const std::vector<float>& scales, int32_t zero_point) {
  const Shape shape = scales.size() == 1 ? Shape{} : Shape{std::ssize(scales)};
  const Tensor zeros = broadcast_to(Tensor::scalar(zero_point), shape).contiguous(codes);
  return x.apply(op,
                 {{x.builder, x.builder->constant(Tensor::of(shape, scales))},
                  {x.builder, x.builder->constant(zeros)}},
                 {{"axis", -1}});
}

// A name is paired with a clamp's only if a conversion makes its value, hence the Cast.
Term through_real_form(Term codes, const Scales::Inner& inner) {
  const Shape stored = codes.shape().value_or(Shape{});
  const ir::Ints by_channel{-1, std::ssize(inner.scales)};
  const Term real = mapped(ir::Op::DequantizeLinear, codes.reshaped(codes.ints(by_channel)),
                           codes.dtype(), inner.scales, inner.zero_point)
                        .reshaped(codes.ints(as_list(permuted(inner.shape, inner.order))))
                        .transposed(as_list(inverse_permutation(inner.order)))
                        .apply(ir::Op::Cast, {}, {{"to", ir::number_of(DType::kF32)}});
  codes.builder->module().values[real.id].name = inner.original;
  const Term rows = real.transposed(as_list(inner.order)).reshaped(codes.ints(by_channel));
  return mapped(ir::Op::QuantizeLinear, rows, codes.dtype(), inner.scales, inner.zero_point)
      .reshaped(codes.ints(as_list(stored)));
}

void show_inner_tensors(ir::Module& graph, const std::vector<Scales::Inner>& tensors) {
  std::map<std::string_view, const Scales::Inner*> by_name;
  for (const Scales::Inner& inner : tensors) by_name[inner.name] = &inner;
  Rewriter::apply(graph, [&](Rewriter& rw, Node& node) {
    const ValueId result = node.output();
    const auto found = by_name.find(std::exchange(rw.module().values[result].name, {}));
    if (found == by_name.end()) return false;
    const Term codes{&rw, rw.add(std::move(node), 1)[0]};
    rw.replace(result, through_real_form(codes, *found->second).id);
    return true;
  });
}

}  // namespace

std::filesystem::path scales_beside(std::filesystem::path graph) {
  return graph.replace_extension(".scales.json");
}

uint32_t crc32_of(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string to_json(const Scales& scales) {
  const auto dump = [](const Document& part) {
    return part.dump(-1, ' ', false, Document::error_handler_t::replace);
  };
  const auto a_line_each = [&](const Document& list) {
    std::string text;
    for (const Document& item : list) text += (text.empty() ? "\n    " : ",\n    ") + dump(item);
    return "[" + text + "\n  ]";
  };
  Document tensors = Document::array();
  for (const Scales::Inner& inner : scales.tensors) {
    tensors.push_back({{"name", inner.name},
                       {"original", inner.original},
                       {"shape", as_list(inner.shape)},
                       {"order", as_list(inner.order)},
                       {"zero_point", inner.zero_point},
                       {"scales", inner.scales}});
  }
  return fmt::format(
      "{{\n  \"version\": {},\n  \"graph_crc32\": {},\n  \"inputs\": {},\n  \"outputs\": {},\n  "
      "\"tensors\": {}\n}}\n",
      kScalesVersion, scales.graph_crc32, a_line_each(edges_to_json(scales.inputs)),
      a_line_each(edges_to_json(scales.outputs)), a_line_each(tensors));
}

Scales parse_scales(std::string_view json) try {
  const Document all = Document::parse(json);
  if (all.at("version").get<int>() > kScalesVersion) fail("it is of a newer version of narrowcast");
  Scales scales{parse_edges(all.at("inputs")), parse_edges(all.at("outputs"))};
  scales.graph_crc32 = all.at("graph_crc32");
  for (const Document& entry : all.value("tensors", Document::array())) {
    const Scales::Inner& inner = scales.tensors.emplace_back(
        entry.at("name"), entry.at("original"), parse_dims(entry.at("shape")),
        parse_dims(entry.at("order")), entry.at("scales").get<std::vector<float>>(),
        entry.at("zero_point"));
    std::ranges::for_each(inner.scales, checked_scale);
    if (inner.scales.empty() ||
        !std::ranges::is_permutation(inner.order, Dims::range(0, inner.shape.size()))) {
      fail("the entry of {} is damaged", in_quotes(inner.name));
    }
  }
  return scales;
} catch (const Document::exception& error) {
  fail("expected a TOSA graph's scales: {}", printable(error.what()));
}

ir::Module with_real_values(ir::Module graph, const Scales& scales,
                            std::span<const Port> originals) {
  check_edges(scales.inputs, graph.inputs);
  check_edges(scales.outputs, graph.outputs);
  show_inner_tensors(graph, scales.tensors);
  const ir::Graph codes = std::exchange(graph.graph, {});
  const std::vector<Port> inputs = std::exchange(graph.inputs, {});
  const std::vector<Port> outputs = std::exchange(graph.outputs, {});
  ops::Builder builder(graph);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Scales::Edge& edge = scales.inputs[i];
    const auto original = std::ranges::find(originals, inputs[i].name, &Port::name);
    const DType dtype = original == originals.end() ? DType::kF32 : original->dtype;
    const Term real{&builder, builder.add_input({inputs[i].name, dtype, inputs[i].shape})};
    mapped(ir::Op::QuantizeLinear, real.cast(DType::kF32), edge.dtype, {edge.scale},
           edge.zero_point);
    graph.graph.nodes.back().outputs = {codes.inputs[i]};
    graph.values[codes.inputs[i]].name.clear();
  }
  for (const ir::Node& node : codes.nodes) graph.graph.nodes.push_back(node);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Scales::Edge& edge = scales.outputs[i];
    const Term real = mapped(ir::Op::DequantizeLinear, {&builder, codes.outputs[i]}, edge.dtype,
                             {edge.scale}, edge.zero_point);
    graph.values[real.id].name = outputs[i].name;
    builder.add_output(outputs[i].name, real.id);
  }
  return graph;
}

}  // namespace narrowcast::tosa

#include "analysis/counterparts.h"

#include <set>
#include <unordered_map>

#include "formats/elements.h"
#include "passes/passes.h"
#include "tensor/reader.h"

namespace narrowcast::analysis {
namespace {

using ir::kAbsent;
using ir::Op;
using ir::ValueId;

ir::Module lifted(ir::Module module) {
  passes::lift(module);
  return module;
}

// Values that `lift` has added have no partner.
ValueId partner_of(const Pairing& pairing, ValueId id) {
  return id != kAbsent && std::cmp_less(id, pairing.size()) ? pairing[id] : kAbsent;
}

bool is_clamp(Op op) { return op == Op::Relu || op == Op::Clip; }

// Orders the types that can hold real values, narrowest first; others come last.
int width_of(DType dtype) {
  constexpr DType kOrder[] = {DType::kI2,     DType::kU2,   DType::kF4,   DType::kI4,  DType::kU4,
                              DType::kF8E5Uz, DType::kF8E5, DType::kF8Uz, DType::kF8,  DType::kI8,
                              DType::kU8,     DType::kBF16, DType::kI16,  DType::kF16, DType::kF32};
  return static_cast<int>(std::ranges::find(kOrder, dtype) - kOrder);
}

void keep_narrower(DType& narrowest, DType dtype) {
  if (width_of(dtype) < width_of(narrowest)) narrowest = dtype;
}

std::optional<Counterpart::Range> fixed_range(const ir::Module& module, const ir::Node& node,
                                              ValueId value) {
  const Tensor* scale = module.constant(node.input(1));
  const Tensor* zero_point = module.constant(node.input(2));
  if (value == kAbsent || !scale || scale->size() != 1 || (zero_point && zero_point->size() != 1))
    return std::nullopt;
  const double zero = zero_point ? scalar_of<double>(*zero_point) : 0;
  const Limits codes = limits_of(module.dtype(node.output()));
  const auto step = scalar_of<double>(*scale);
  return {{value, (codes.lowest - zero) * step, (codes.highest - zero) * step}};
}

// Looks back from a value through the unpaired values that it is made from.
class Survey {
 public:
  Survey(const ir::Module& module, const Pairing& pairing,
         const std::vector<const ir::Node*>& producers, ValueId value)
      : module_(module), computed_(module.dtype(value)) {
    constexpr size_t kMostValues = 64;
    ir::ValueIds pending{value};
    for (std::set<ValueId> seen; !pending.empty() && seen.size() < kMostValues;) {
      const ir::Node* node = producers[pending.back()];
      pending.pop_back();
      if (!node) continue;
      note(*node, partner_of(pairing, node->input(0)));
      for (const ValueId input : node->inputs) {
        if (input != kAbsent && partner_of(pairing, input) == kAbsent &&
            seen.insert(input).second) {
          pending.push_back(input);
        }
      }
    }
  }

  Counterpart result() {
    found_.format = format_name(computed_);
    if (!found_.quantizes_input && width_of(stored_) < width_of(computed_)) {
      found_.format = std::string(format_name(stored_)) + " weights";
    }
    if (is_half(computed_) || is_half(stored_))
      found_.half = is_half(computed_) ? computed_ : stored_;
    return found_;
  }

 private:
  // `source` is the original's value that the node reads first, if it is one.
  void note(const ir::Node& node, ValueId source) {
    const DType result = module_.dtype(node.output());
    if (node.op == Op::Quantize || is_minifloat(result)) {
      found_.quantizes_input = true;
      if (!found_.input_range) found_.input_range = fixed_range(module_, node, source);
      keep_narrower(computed_, result);
    } else if (is_half(result) && node.op != Op::Cast) {
      keep_narrower(computed_, result);
    }
    for (const ValueId input : node.inputs) {
      const Tensor* constant = module_.constant(input);
      if (constant && constant->size() > 1) keep_narrower(stored_, constant->dtype());
    }
  }

  const ir::Module& module_;
  Counterpart found_;
  DType computed_;
  DType stored_ = DType::kNone;
};

}  // namespace

Pairing pair_by_name(const ir::Module& original, const ir::Module& written) {
  const ir::Module narrowed = lifted(written);
  const std::vector<const ir::Node*> before = ir::find_producers(original);
  const std::vector<const ir::Node*> after = ir::find_producers(narrowed);
  // Sibling branches may use the same names, which then pair up in order.
  std::unordered_map<std::string_view, std::deque<ValueId>> by_name;
  for (ValueId id = 0; std::cmp_less(id, before.size()); ++id) {
    if (before[id] && !original.values[id].name.empty())
      by_name[original.values[id].name].push_back(id);
  }
  Pairing pairing(written.values.size(), kAbsent);
  for (size_t id = 0; id < pairing.size(); ++id) {
    const auto found = by_name.find(narrowed.values[id].name);
    if (!after[id] || found == by_name.end() || found->second.empty()) continue;
    const ValueId partner = found->second.front();
    found->second.pop_front();
    // Quantisers drop a Relu, give its name to the value before it, and let the codes' range clamp.
    const bool unclamped = is_clamp(before[partner]->op) && !is_clamp(after[id]->op) &&
                           after[id]->op != Op::Cast && after[id]->op != Op::Dequantize;
    if (!unclamped) pairing[id] = partner;
  }
  // Such a value is the original's once it has been quantised and dequantised.
  for (ValueId id = 0; std::cmp_less(id, before.size()); ++id) {
    if (before[id] && is_clamp(before[id]->op)) by_name[original.values[id].name] = {id};
  }
  for (size_t id = 0; id < pairing.size(); ++id) {
    if (!after[id] || after[id]->op != Op::Dequantize || pairing[id] != kAbsent) continue;
    const ir::Node* quantize = after[after[id]->inputs[0]];
    if (!quantize || quantize->op != Op::Quantize ||
        partner_of(pairing, quantize->inputs[0]) != kAbsent)
      continue;
    const auto found = by_name.find(narrowed.values[quantize->inputs[0]].name);
    if (found == by_name.end() || found->second.empty()) continue;
    pairing[id] = found->second.front();
    found->second.pop_front();
  }
  return pairing;
}

std::map<ValueId, Counterpart> find_counterparts(const ir::Module& written,
                                                 const Pairing& pairing) {
  const ir::Module narrowed = lifted(written);
  const std::vector<const ir::Node*> producers = ir::find_producers(narrowed);
  std::map<ValueId, Counterpart> counterparts;
  for (ValueId id = 0; std::cmp_less(id, pairing.size()); ++id) {
    if (pairing[id] != kAbsent)
      counterparts[pairing[id]] = Survey(narrowed, pairing, producers, id).result();
  }
  return counterparts;
}

DType narrowest_type(const ir::Module& module) {
  DType narrowest = DType::kF32;
  for (const ir::Value& value : module.values) {
    // Integers that are no constant may be a picture or a sound.
    if (value.constant || !is_whole_byte_code(value.type.dtype))
      keep_narrower(narrowest, value.type.dtype);
  }
  return narrowest;
}

}  // namespace narrowcast::analysis

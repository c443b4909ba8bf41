#include "tosa/trace.h"

#include "reference/reference.h"
#include "tensor/views.h"

namespace narrowcast::tosa {
namespace {

using ir::Op;
using ir::ValueId;

bool is_view(Op op) {
  return op == Op::TosaRESHAPE || op == Op::TosaTRANSPOSE || op == Op::TosaIDENTITY;
}

Tensor widened(const Tensor& tensor) {
  return is_float(tensor.dtype()) || is_minifloat(tensor.dtype()) ? tensor.contiguous(DType::kF64)
                                                                  : tensor;
}

}  // namespace

Trace::Trace(const ir::Module& module)
    : module_(module), program_(reference::compile_precise(module)) {
  const std::vector<const ir::Node*> producers = ir::find_producers(module);
  for (const ValueId output : module.graph.outputs) {
    Subject& subject = subjects_.emplace_back(output, producers[output]);
    for (; subject.node && is_view(subject.node->op); subject.node = producers[subject.value]) {
      subject.views.push_back(subject.node);
      subject.value = subject.node->inputs[0];
    }
    computed_[subject.value] = {};
    if (!subject.node) continue;
    for (const ValueId input : subject.node->inputs) computed_[input] = {};
  }
  find_unbounded();
}

void Trace::find_unbounded() {
  std::vector<bool> unknown(module_.values.size());
  for (const ir::Node& node : module_.graph.nodes) {
    bool reads_unknown = false;
    ir::for_each_use(node, [&](ValueId input) { reads_unknown = reads_unknown || unknown[input]; });
    const bool exact = is_exact(module_, node);
    for (const ValueId output : node.outputs) unknown[output] = reads_unknown || !exact;
    for (Subject& subject : subjects_) {
      if (subject.node != &node) continue;
      subject.is_bounded =
          !reads_unknown && (exact || (node.bodies.empty() && node.op != Op::TosaRESCALE));
      unknown[subject.value] = false;
    }
  }
}

void Trace::run(std::span<const Tensor> inputs, std::span<const Tensor> given, ThreadPool& pool) {
  given_.clear();
  for (size_t i = 0; i < given.size(); ++i) {
    if (subjects_[i].node) given_.emplace(subjects_[i].value, as_made(subjects_[i], given[i]));
  }
  program_->run(inputs, pool, this);
}

void Trace::on_value(ValueId id, Tensor& tensor) {
  if (const auto found = computed_.find(id); found != computed_.end()) found->second = tensor;
  if (const auto found = given_.find(id); found != given_.end())
    tensor = found->second.contiguous(tensor.dtype());
}

Tensor Trace::as_made(const Subject& subject, Tensor output) const {
  for (const ir::Node* view : subject.views) {
    output = view->op == Op::TosaTRANSPOSE
                 ? permuted(output, inverse_permutation(view->attributes.dims("perms", {})))
                 : reshaped(output, module_.shape(view->inputs[0]).value_or(Shape{}));
  }
  return output;
}

Tensor Trace::as_output(const Subject& subject, Tensor made) const {
  for (size_t i = subject.views.size(); i-- > 0;) {
    const ir::Node& view = *subject.views[i];
    made = view.op == Op::TosaTRANSPOSE
               ? permuted(made, view.attributes.dims("perms", {}))
               : reshaped(made, module_.shape(view.output()).value_or(Shape{}));
  }
  return made;
}

Tensor Trace::reference(const Subject& subject) const {
  const Tensor* constant = module_.constant(subject.value);
  return widened(constant ? *constant : computed_.at(subject.value));
}

Tensor Trace::seen(ValueId id) const {
  if (id == ir::kAbsent) return {};
  const auto found = given_.find(id);
  return found != given_.end() ? widened(found->second) : reference({id});
}

Step Trace::step(const Subject& subject) const {
  const ir::Node& node = *subject.node;
  const auto output =
      static_cast<size_t>(std::ranges::find(node.outputs, subject.value) - node.outputs.begin());
  Step step{module_, node, output};
  for (const ValueId input : node.inputs) step.operands.push_back(seen(input));
  return step;
}

}  // namespace narrowcast::tosa

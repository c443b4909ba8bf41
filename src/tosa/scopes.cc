#include "tosa/scopes.h"

#include "base/errors.h"
#include "base/order.h"
#include "tensor/views.h"

namespace narrowcast::tosa {

Scopes::Scopes(const File& file, ops::Builder& builder) {
  for (const Block& block : file.blocks) {
    for (const auto& [name, declared] : block.tensors) {
      if (!declared.is_variable) continue;
      const auto [entry, is_new] = variable_numbers_.emplace(name, variables.size());
      if (!is_new) {
        if (declared.is_like(*variables[entry->second].declared)) continue;
        fail("variable {} is declared with two types or shapes", in_quotes(name));
      }
      const Tensor zeros =
          broadcast_to(Tensor::zeros(dtype_of(declared.element), {}), declared.shape);
      const ir::ValueId first =
          builder.constant(declared.data ? declared.data : zeros, std::string(name));
      builder.module().variables.push_back({std::string(name), first});
      // The Identity keeps import from treating the variable as a constant.
      variables.push_back({builder.add(Op::Identity, {first}), &declared});
    }
  }
}

void Scopes::enter(const Block& block) {
  if (std::ranges::count(open_, &block, &Scope::block) > 0) {
    fail("block {} runs itself", in_quotes(block.name));
  }
  open_.push_back({&block});
}

const Declaration& Scopes::declaration(std::string_view name) const {
  if (const auto found = variable_numbers_.find(name); found != variable_numbers_.end()) {
    return *variables[found->second].declared;
  }
  const auto found = block().tensors.find(name);
  if (found == block().tensors.end()) fail("tensor {} is not declared", in_quotes(name));
  return found->second;
}

Operand Scopes::read(std::string_view name) const {
  if (const auto found = variable_numbers_.find(name); found != variable_numbers_.end()) {
    return variables[found->second];
  }
  for (size_t level = open_.size(); level-- > 0;) {
    const auto found = open_[level].values.find(name);
    if (found != open_[level].values.end()) return found->second;
  }
  fail("nothing defines {}", in_quotes(name));
}

void Scopes::write(std::string_view name, ir::ValueId value) {
  if (const auto found = variable_numbers_.find(name); found != variable_numbers_.end()) {
    variables[found->second].id = value;
  } else if (!open_.back().values.emplace(name, Operand{value, &declaration(name)}).second) {
    fail("{} is defined twice", in_quotes(name));
  }
}

std::vector<int> Scopes::running_order() const {
  const std::vector<Operator>& operators = block().operators;
  std::map<std::string_view, int> producers;
  for (int index = 0; index < std::ssize(operators); ++index) {
    for (const std::string_view name : operators[index].outputs) {
      if (!variable_numbers_.contains(name)) producers.emplace(name, index);
    }
  }
  std::vector<std::vector<int>> needs(operators.size());
  for (size_t index = 0; index < operators.size(); ++index) {
    for (const std::string_view name : operators[index].inputs) {
      const auto producer = producers.find(name);
      if (producer != producers.end()) needs[index].push_back(producer->second);
    }
  }
  return dependency_order(needs, [&](int index) { return operators[index].origin; });
}

}  // namespace narrowcast::tosa

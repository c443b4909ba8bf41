#pragma once

#include "ops/builder.h"
#include "tosa/use.h"

namespace narrowcast::tosa {

/// What each name stands for at one point of a graph. A block sees the tensors of those around it.
/// Variables belong to the whole file, and each write gives one a new value.
class Scopes {
 public:
  /// Adds the file's variables to the module, with their first values.
  Scopes(const File& file, ops::Builder& builder);

  void enter(const Block& block);
  void leave() { open_.pop_back(); }
  const Block& block() const { return *open_.back().block; }
  int64_t depth() const { return std::ssize(open_); }

  const Declaration& declaration(std::string_view name) const;
  Operand read(std::string_view name) const;
  void write(std::string_view name, ir::ValueId value);

  /// The current block's operators in an order in which they can run; the file's own, if it is one.
  /// Only that order says which value of a variable an operator reads.
  std::vector<int> running_order() const;

  /// The value that each variable has now, in the order of Module::variables.
  std::vector<Operand> variables;

 private:
  struct Scope {
    const Block* block;
    std::map<std::string_view, Operand> values;
  };

  std::vector<Scope> open_;
  std::map<std::string_view, size_t> variable_numbers_;
};

}  // namespace narrowcast::tosa

#pragma once

#include <set>

#include "tosa/file.h"

namespace narrowcast::tosa {

/// Makes a TOSA 1.0 file of one block. It checks nothing; reading the file does.
class Writer {
 public:
  struct Value {
    std::string name;
    Element element = Element::kI8;
    Shape shape;
  };

  /// No value that it names itself takes one of the `reserved` names.
  explicit Writer(std::set<std::string> reserved) : reserved_(std::move(reserved)) {}

  Value input(Value value);
  void output(const Value& value, const std::string& name);
  /// Equal constants are stored once.
  Value constant(Element element, const Shape& shape, std::span<const int32_t> values);
  Value shape(const Dims& sizes);
  /// `attributes` have the names and the types of schema.fbs.
  Value add(Op op, const std::vector<Value>& operands, Element element, const Shape& shape,
            ir::Attributes attributes = {});

  std::string bytes() const;

  /// As a file holds them.
  static std::string packed(Element element, std::span<const int32_t> values);

 private:
  struct Step {
    Op op;
    std::vector<std::string> operands;
    ir::Attributes attributes;
    Value result;
    std::string data;
  };

  std::set<std::string> reserved_;
  std::vector<Value> inputs_;
  std::vector<std::string> outputs_;
  std::vector<Step> steps_;
  std::map<std::tuple<Element, std::string, std::string>, Value> constants_;
};

}  // namespace narrowcast::tosa

#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "ir/module.h"

// A TOSA file as it is written, with names in place of values. They point into the file's bytes.
namespace narrowcast::tosa {

using ir::Op;
using Names = std::vector<std::string_view>;

/// An element type, with the number that files give it.
enum class Element : uint8_t {
  kBool = 1,
  kI4,
  kI8,
  kI16,
  kI32,
  kI48,
  kF32,
  kF16,
  kBF16,
  kShape,
  kE4M3,
  kE5M2,
};

/// Fails for a type that TOSA 1.0 does not have.
Element element_numbered(int64_t number);
/// The specification's name for it, such as "i48".
std::string_view name_of(Element element);
/// The type that holds it in memory.
DType dtype_of(Element element);
int64_t stored_bytes(Element element, const Shape& shape);
/// Fails if `bytes` are too few. Writers may add padding.
Tensor read_elements(Element element, const Shape& shape, std::string_view bytes);

struct Declaration {
  Element element = Element::kBool;
  Shape shape;
  /// For a constant, or a variable's first value.
  Tensor data;
  bool is_variable = false;

  bool is_like(const Declaration& other) const {
    return element == other.element && shape == other.shape;
  }
  /// Such as "i8 [1, 4]".
  std::string describe() const;
};

struct Operator {
  Op op = Op::TosaIDENTITY;
  Names inputs;
  Names outputs;
  ir::Attributes attributes;
  /// How messages name it.
  std::string origin;
};

struct Block {
  std::string_view region;
  std::string_view name;
  std::vector<Operator> operators;
  std::map<std::string_view, Declaration> tensors;
  Names inputs;
  Names outputs;
};

struct File {
  /// Such as "1.1.0 draft".
  std::string version;
  std::vector<Block> blocks;

  /// The block of that name in `region`, or else the first block of the region of that name.
  const Block& find_block(std::string_view region, std::string_view name) const;
};

File read_file(std::string_view bytes);

}  // namespace narrowcast::tosa

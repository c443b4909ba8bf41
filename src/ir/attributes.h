#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "narrowcast/tensor.h"

namespace narrowcast::ir {

using Ints = std::vector<int64_t>;
using Attribute = std::variant<int64_t, float, std::string, Ints, std::vector<float>,
                               std::vector<std::string>, Tensor>;

/// A node's attributes. Each getter takes the value to return where the attribute is absent.
class Attributes {
 public:
  using Map = std::map<std::string, Attribute, std::less<>>;

  Attributes() = default;
  Attributes(std::initializer_list<Map::value_type> entries);

  template <class T>
  const T* find(std::string_view name) const {
    return std::get_if<T>(lookup(name));
  }
  bool has(std::string_view name) const { return lookup(name) != nullptr; }
  int64_t integer(std::string_view name, int64_t absent) const;
  bool flag(std::string_view name, bool absent = false) const;
  float real(std::string_view name, float absent) const;
  std::string_view text(std::string_view name, std::string_view absent) const;
  DType dtype(std::string_view name, DType absent) const;
  Dims dims(std::string_view name, const Dims& absent) const;

  void set(std::string_view name, Attribute value);
  void erase(std::string_view name);

  Map::const_iterator begin() const { return entries_.begin(); }
  Map::const_iterator end() const { return entries_.end(); }
  bool operator==(const Attributes& other) const;

 private:
  const Attribute* lookup(std::string_view name) const;

  Map entries_;
};

/// The DType that has ONNX's `number`. Fails for the types that narrowcast does not support.
DType dtype_numbered(int64_t number);
inline int64_t number_of(DType dtype) { return static_cast<int64_t>(dtype); }

}  // namespace narrowcast::ir

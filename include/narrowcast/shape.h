#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>

namespace narrowcast {

/// The size of a dimension that is known only when the model runs.
inline constexpr int64_t kDynamic = -1;

/// One integer for each axis of a tensor, held inline: sizes, strides, or a list of axes.
class Dims {
 public:
  static constexpr int kMaxRank = 10;

  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(values.begin(), values.end()) {}
  template <std::input_iterator Iterator>
  Dims(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(static_cast<int64_t>(*first));
  }
  static Dims filled(int64_t count, int64_t value);
  /// first, first + 1, ..., last - 1.
  static Dims range(int64_t first, int64_t last);

  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t& operator[](int64_t axis) { return values_[axis]; }
  int64_t operator[](int64_t axis) const { return values_[axis]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }
  int64_t* begin() { return values_.data(); }
  int64_t* end() { return values_.data() + size_; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + size_; }

  void clear() { size_ = 0; }
  void push_back(int64_t value) {
    if (size_ == kMaxRank) refuse_rank();
    values_[size_++] = value;
  }
  Dims slice(int64_t first, int64_t last) const { return {begin() + first, begin() + last}; }
  Dims from(int64_t first) const { return slice(first, size_); }
  Dims without(int64_t axis) const { return slice(0, axis) + from(axis + 1); }
  bool contains(int64_t value) const { return std::find(begin(), end(), value) != end(); }

  /// The product of the sizes, or kDynamic if one is. Fails if no memory could hold so many.
  int64_t elements() const;

  bool operator==(const Dims& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }
  /// Concatenation.
  friend Dims operator+(Dims first, const Dims& second) {
    for (const int64_t value : second) first.push_back(value);
    return first;
  }

 private:
  [[noreturn]] static void refuse_rank();

  std::array<int64_t, kMaxRank> values_{};
  int64_t size_ = 0;
};

using Shape = Dims;

/// Such as "[1, ?, 384]".
std::string to_string(const Shape& shape);

}  // namespace narrowcast

#include "ops/layout.h"

#include <charconv>

#include "base/arithmetic.h"
#include "base/errors.h"
#include "tensor/views.h"

namespace narrowcast::ops {
namespace {

constexpr int64_t kLargestBlock = 1 << 12;
constexpr std::string_view kAxisLetters = "abcdefghijkl";
constexpr std::string_view kBlockedLetters = "ABCDEFGHIJKL";

// oneDNN's names for the layouts of images, such as nChw16c, in the letters of their axes.
std::string in_axis_letters(std::string_view tag) {
  std::string spelled(tag);
  if (tag.find_first_of("nN") == std::string_view::npos) return spelled;
  std::string axes = "ncdhw";
  std::erase_if(axes, [&](char axis) {
    return std::ranges::none_of(tag, [&](char c) { return (c | ' ') == axis; });
  });
  for (char& letter : spelled) {
    const size_t axis = axes.find(static_cast<char>(letter | ' '));
    if (axis != std::string::npos) letter = (letter < 'a' ? kBlockedLetters : kAxisLetters)[axis];
  }
  return spelled;
}

ir::Ints ints_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

Term with_shape(Term x, const Shape& shape) {
  return x.apply(Op::Reshape, {x.ints(ints_of(shape))}, {{"allowzero", 1}});
}

}  // namespace

Layout::Layout(std::string_view given) : tag_(given) {
  const std::string spelled = in_axis_letters(given);
  std::string_view tag = spelled;
  const auto refuse = [&](std::string_view why) {
    fail("tag {} is malformed: {}", in_quotes(tag_), why);
  };
  std::string blocked;
  for (; !tag.empty() && (tag[0] < '0' || tag[0] > '9'); tag.remove_prefix(1)) {
    const size_t capital = kBlockedLetters.find(tag[0]);
    const char letter = capital == std::string_view::npos ? tag[0] : kAxisLetters[capital];
    if (letter != 'x' && kAxisLetters.find(letter) == std::string_view::npos) {
      refuse("expected letters from a to l, or x, as in axb or aBx16b");
    }
    if (letters_.find(letter) != std::string::npos) refuse("it names an axis twice");
    letters_ += letter;
    if (letter != tag[0]) blocked += letter;
  }
  if (letters_.empty()) refuse("it names no axes");
  for (std::string unsized = blocked; !tag.empty() || !unsized.empty();) {
    int64_t size = 0;
    tag.remove_prefix(std::from_chars(tag.begin(), tag.end(), size).ptr - tag.begin());
    if (size < 1 || size > kLargestBlock || tag.empty() ||
        blocked.find(tag[0]) == std::string::npos || blocks_.size() == Dims::kMaxRank) {
      refuse("each capital, and no other letter, needs a block such as the 16b of aBx16b");
    }
    blocks_.emplace_back(tag[0] - 'a', size);
    std::erase(unsized, tag[0]);
    tag.remove_prefix(1);
  }
}

bool Layout::fits(int64_t rank) const {
  return letters_.find('x') != std::string::npos ||
         std::ranges::is_permutation(letters_, kAxisLetters.substr(0, rank));
}

Layout::Split Layout::split(const Shape& shape) const {
  if (shape.contains(kDynamic)) fail("a layout needs known sizes, not {}", to_string(shape));
  if (!fits(shape.size())) fail("tag {} does not fit shape {}", in_quotes(tag_), to_string(shape));
  Split result;
  Dims outer_pieces;
  Dims block_pieces = Dims::filled(std::ssize(blocks_), -1);
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t outer = result.pieces.size();
    outer_pieces.push_back(outer);
    result.pieces.push_back(1);
    for (int64_t i = 0; i < block_pieces.size(); ++i) {
      if (blocks_[i].first != axis) continue;
      block_pieces[i] = result.pieces.size();
      result.pieces.push_back(blocks_[i].second);
    }
    result.pieces[outer] = divide_up(shape[axis], result.pieces.from(outer).elements());
    result.padded.push_back(result.pieces.from(outer).elements());
  }
  // With an x, axes that the tensor lacks are left out, so that "axb" also serves a vector.
  for (const char letter : letters_) {
    for (int64_t axis = 0; axis < shape.size(); ++axis) {
      const bool named = letters_.find(kAxisLetters[axis]) != std::string::npos;
      if (letter == (named ? kAxisLetters[axis] : 'x')) result.order.push_back(outer_pieces[axis]);
    }
  }
  for (const int64_t piece : block_pieces) {
    if (piece >= 0) result.order.push_back(piece);
  }
  return result;
}

Shape Layout::stored_shape(const Shape& shape) const {
  const Split parts = split(shape);
  return permuted(parts.pieces, parts.order);
}

Term Layout::read(Term stored, const Shape& shape) const {
  const Split parts = split(shape);
  const Term pieces =
      with_shape(stored, stored_shape(shape)).transposed(ints_of(inverse_permutation(parts.order)));
  const Term padded = with_shape(pieces, parts.padded);
  if (parts.padded == shape) return padded;
  return padded.apply(Op::Slice,
                      {stored.ints(ir::Ints(shape.size(), 0)), stored.ints(ints_of(shape))});
}

Term Layout::write(Term x) const {
  const Shape shape = x.builder->module().shape(x.id).value_or(Shape{kDynamic});
  const Split parts = split(shape);
  ir::Ints pads(shape.size(), 0);
  for (int64_t axis = 0; axis < shape.size(); ++axis)
    pads.push_back(parts.padded[axis] - shape[axis]);
  const Term padded = parts.padded == shape ? x : x.apply(Op::Pad, {x.ints(pads)});
  return with_shape(padded, parts.pieces).transposed(ints_of(parts.order));
}

}  // namespace narrowcast::ops

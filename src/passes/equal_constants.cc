#include "passes/equal_constants.h"

#include <fmt/format.h>

#include <numeric>
#include <unordered_map>

#include "rewrite/dead_code.h"
#include "rewrite/rewriter.h"
#include "tensor/paging.h"
#include "tensor/views.h"

namespace narrowcast::passes {
namespace {

// A few elements, so that most weights are never read whole. A matrix and its transpose have the
// same diagonal.
std::string excerpt_of(const Tensor& tensor) {
  constexpr int64_t kMost = 32;
  const Shape& shape = tensor.shape();
  const int64_t count = std::min(tensor.size(), kMost);
  const Tensor few = (tensor.rank() == 2 ? tensor.view({std::min({shape[0], shape[1], count})},
                                                       {tensor.strides()[0] + tensor.strides()[1]})
                                         : sliced(reshaped(tensor, {tensor.size()}), 0, 0, count,
                                                  tensor.size() / count))
                         .clone();
  release_pages(tensor);
  return fmt::format("{} {} ", name_of(tensor.dtype()), tensor.size())
      .append(few.data<char>(), few.bytes());
}

bool are_equal(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return false;
  if (a.data() == b.data() && a.strides() == b.strides()) return true;
  const bool equal = a == b;
  release_pages(a);
  release_pages(b);
  return equal;
}

}  // namespace

ValueIds share_equal_constants(Module& module, ConstantFilter wanted) {
  ValueIds firsts(module.values.size());
  std::iota(firsts.begin(), firsts.end(), 0);
  std::unordered_map<std::string, ValueIds> by_excerpt;
  for (ValueId id = 0; std::cmp_less(id, firsts.size()); ++id) {
    Tensor& tensor = module.values[id].constant;
    if (!tensor || tensor.size() == 0 || !wanted(tensor)) continue;
    ValueIds& alike = by_excerpt[excerpt_of(tensor)];
    const auto equal = std::ranges::find_if(
        alike, [&](ValueId other) { return are_equal(*module.constant(other), tensor); });
    if (equal != alike.end()) {
      tensor = *module.constant(*equal);
      firsts[id] = *equal;
      continue;
    }
    for (const ValueId other : alike) {
      if (module.rank(other) != 2) continue;
      const Tensor transposed = permuted(*module.constant(other), {1, 0});
      if (are_equal(transposed, tensor)) tensor = transposed;
    }
    alike.push_back(id);
  }
  return firsts;
}

void merge_equal_constants(Module& module, ConstantFilter wanted) {
  const ValueIds firsts = share_equal_constants(module, wanted);
  Rewriter::apply(module, [&](Rewriter&, Node& node) {
    for (ValueId& input : node.inputs) {
      if (input != kAbsent) input = firsts[input];
    }
    return false;
  });
  eliminate_dead_code(module);
}

}  // namespace narrowcast::passes

#pragma once

#include <numeric>
#include <vector>

namespace narrowcast {

/// Union-find over the numbers below a count.
class DisjointSets {
 public:
  explicit DisjointSets(size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  /// The member that stands for the set of `id`.
  size_t root(size_t id) {
    while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
    return id;
  }

  /// The union keeps the root of `into`.
  void join(size_t id, size_t into) { parents_[root(id)] = root(into); }

 private:
  std::vector<size_t> parents_;
};

}  // namespace narrowcast

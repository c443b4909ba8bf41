#pragma once

#include <unordered_map>

#include "runtime/program.h"
#include "runtime/schedule.h"

namespace narrowcast::runtime {

/// Storage with spare capacity along one axis, for a carried tensor that each run makes longer.
/// Each element is written once, so the views that it has given out never change.
class AppendBuffer {
 public:
  /// A Concat kernel. If an operand is this buffer's last result and there is room, only the others
  /// are copied. Otherwise all move to new storage, with as much room again at each end that grows.
  void concat(const Call& call);

  bool holds(const Tensor& tensor) const { return whole_ && tensor.storage() == whole_.storage(); }

 private:
  bool is_last_result(const Tensor& tensor) const;

  Tensor whole_;
  /// The part that has been written, and where it starts along the axis.
  Tensor filled_;
  int64_t axis_ = 0;
  int64_t start_ = 0;
  bool grows_at_front_ = false;
  bool grows_at_back_ = false;
};

/// An AppendBuffer for each link whose output is its input with something concatenated to it.
class AppendBuffers {
 public:
  AppendBuffers(const Block& main, const Links& links);

  /// Null unless `node` is one of those Concats.
  AppendBuffer* of(const ir::Node& node);
  const AppendBuffer& of_link(size_t link) const { return buffers_[link]; }

 private:
  /// For each value that holds all of a linked input: the values that hand that on to it.
  using Sources = std::unordered_map<ir::ValueId, ir::ValueIds>;

  static void follow(const Block& block, Sources& sources);

  std::vector<AppendBuffer> buffers_;
  /// For each value on the way from a link's input to its output, that link's position.
  std::unordered_map<ir::ValueId, size_t> link_of_;
};

}  // namespace narrowcast::runtime

#pragma once

#include <unordered_map>

#include "runtime/program.h"
#include "runtime/schedule.h"

namespace narrowcast::runtime {

/// Storage with spare capacity along one axis, for a carried tensor that each run makes longer.
/// Each element is written once, so the views that it has given out never change.
class AppendBuffer {
 public:
  /// A Concat kernel. If the first operand is this buffer's last result and there is room, only the
  /// others are copied. Otherwise all move to new storage of twice their length.
  void concat(const Call& call);

  bool holds(const Tensor& tensor) const { return whole_ && tensor.storage() == whole_.storage(); }

 private:
  bool can_extend(const Tensor& head, int64_t axis, int64_t length) const;

  Tensor whole_;
  /// Of the part that has been written, which starts where `whole_` does.
  Shape filled_;
};

/// An AppendBuffer for each link whose output is its input with something concatenated to it.
class AppendBuffers {
 public:
  AppendBuffers(const Block& main, const Links& links);

  /// Null unless `node` is one of those Concats.
  AppendBuffer* of(const ir::Node& node);
  const AppendBuffer& of_link(size_t link) const { return buffers_[link]; }

 private:
  void follow(const Block& block);

  std::vector<AppendBuffer> buffers_;
  /// For each value that begins with a linked input, that link's position.
  std::unordered_map<ir::ValueId, size_t> link_of_;
};

}  // namespace narrowcast::runtime

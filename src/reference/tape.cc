#include "reference/tape.h"

#include <unordered_map>

#include "ops/registry.h"
#include "reference/families.h"
#include "reference/reference.h"
#include "tensor/copy.h"
#include "tensor/paging.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

// The tensors themselves, and the items of those that are sequences.
std::vector<const Tensor*> flattened(std::span<const Tensor> tensors) {
  std::vector<const Tensor*> flat;
  for (const Tensor& tensor : tensors) {
    for (const Tensor& item : is_sequence(tensor.dtype()) ? tensor.items() : std::span(&tensor, 1))
      flat.push_back(&item);
  }
  return flat;
}

// Shapes, counters and conditions are cheaper to keep than to recompute.
bool is_kept_as_it_is(const Tensor& tensor) {
  constexpr int64_t kFewIntegers = 64;
  return tensor.size() <= (is_float(tensor.dtype()) ? 0 : kFewIntegers);
}

}  // namespace

// Finds out which buffer each tensor lies in by the address of its storage. It holds none of them.
class Tape::Recorder final : public runtime::Observer {
 public:
  Recorder(Tape& tape, size_t user_values) : tape_(tape), user_values_(user_values) {}

  void on_step(const runtime::Call& call, double) override {
    add_entry(&call.node, call.inputs, call.outputs);
  }

  void on_stack(std::span<const Tensor> slices, const Tensor& stacked) override {
    add_entry(nullptr, flattened(slices), {&stacked, 1});
  }

  void on_value(ir::ValueId id, Tensor& tensor) override {
    const bool is_list = is_sequence(tensor.dtype());
    // The interpreter makes counters of its own, perhaps where a buffer once lay.
    if (!is_list && tensor.size() == 1 && is_kept_as_it_is(tensor)) places_.erase(tensor.storage());
    std::vector<Occurrence>& occurrences = tape_.occurrences_[id];
    if (std::cmp_greater_equal(id, user_values_) && !occurrences.empty()) return;
    const auto last = static_cast<Index>(std::max<size_t>(tape_.entries_.size(), 1) - 1);
    occurrences.push_back({is_list ? View{} : view_of(tensor), last});
    note_read(occurrences.back().view, last);
  }

  View view_of(const Tensor& tensor) const {
    if (is_sequence(tensor.dtype())) {
      View list{Tensor::sequence(element_of(tensor.dtype()), {})};
      for (const Tensor& item : tensor.items()) list.items.push_back(view_of(item));
      return list;
    }
    if (is_kept_as_it_is(tensor)) return {tensor.clone()};
    const auto found = places_.find(tensor.storage());
    if (found == places_.end()) return {tensor};
    const auto [buffer, start] = found->second;
    return {Tensor::borrow(tensor.dtype(), {}, nullptr).view(tensor.shape(), tensor.strides()),
            buffer, (tensor.data() - start) / size_of(tensor.dtype())};
  }

 private:
  struct Place {
    Index buffer;
    const std::byte* start;
  };

  void note_read(const View& view, Index reader) {
    if (view.buffer != kNoBuffer)
      tape_.retentions_[tape_.buffers_[view.buffer].entry].last_reader = reader;
  }

  // The positions of the results that are not views of the operands.
  std::vector<size_t> find_new(std::span<const Tensor* const> operands,
                               std::span<const Tensor* const> results) {
    std::vector<const void*> old{nullptr};
    for (const Tensor* operand : operands) {
      if (!operand) continue;
      for (const Tensor* tensor : flattened({operand, 1})) old.push_back(tensor->storage());
    }
    std::ranges::sort(old);
    std::vector<size_t> positions;
    for (size_t i = 0; i < results.size(); ++i) {
      if (std::ranges::binary_search(old, results[i]->storage())) continue;
      places_.erase(results[i]->storage());
      if (!is_kept_as_it_is(*results[i])) positions.push_back(i);
    }
    return positions;
  }

  void add_entry(const ir::Node* node, std::span<const Tensor* const> operands,
                 std::span<const Tensor> outputs) {
    const std::vector<const Tensor*> results = flattened(outputs);
    const std::vector<size_t> positions = find_new(operands, results);
    if (positions.empty()) return;
    const auto index = static_cast<Index>(tape_.entries_.size());
    Entry entry{.node = node, .first_buffer = static_cast<Index>(tape_.buffers_.size())};
    // A user's node may end in a view of the product that its expansion computed.
    bool wanted = !node || std::cmp_less(node->output(), user_values_) ||
                  ops::definition(node->op).role == ops::Role::kProduct;
    std::vector<Index> needs;
    entry.operands.reserve(operands.size());
    for (const Tensor* operand : operands) {
      const View& view = entry.operands.emplace_back(operand ? view_of(*operand) : View{});
      wanted |= tape_.is_tracked(view);
      for (const View& read : view.tensors()) {
        note_read(read, index);
        if (read.buffer != kNoBuffer) needs.push_back(tape_.buffers_[read.buffer].entry);
      }
    }
    Retention retention{.last_reader = index};
    for (const size_t position : positions) {
      const Tensor& result = *results[position];
      const Place place{static_cast<Index>(tape_.buffers_.size()), result.data()};
      const bool is_first = places_.emplace(result.storage(), place).second;
      retention.is_dense &= is_first && permuted(result, memory_order(result)).is_contiguous();
      retention.bytes += result.bytes();
      if (is_first) tape_.buffers_.push_back({index, position, result.size(), false});
    }
    entry.buffer_count = static_cast<Index>(tape_.buffers_.size()) - entry.first_buffer;
    entry.result = view_of(outputs[0]);
    if (entry.result.buffer == entry.first_buffer) {
      tape_.buffers_[entry.first_buffer].is_tracked =
          wanted && retention.is_dense && is_float(outputs[0].dtype());
    }
    tape_.entries_.push_back(std::move(entry));
    tape_.retentions_.push_back(retention);
    tape_.add_step(std::move(needs));
  }

  Tape& tape_;
  size_t user_values_;
  std::unordered_map<const void*, Place> places_;
};

Tape::Tape(const runtime::InterpretedProgram& precise, size_t user_values,
           std::span<const Tensor> inputs, ThreadPool& pool, SegmentLimits limits)
    : pool_(pool), occurrences_(precise.types().size()) {
  Recorder recorder(*this, user_values);
  outputs_ = precise.resume(0, precise.constants(), inputs, pool, recorder);
  for (const Tensor& output : outputs_) output_views_.push_back(recorder.view_of(output));
  cut(limits);
}

void Tape::cut(SegmentLimits limits) {
  std::vector<StepSize> sizes;
  sizes.reserve(entries_.size());
  for (Index index = 0; index < std::ssize(entries_); ++index)
    sizes.push_back({retentions_[index].bytes, needs(index), retentions_[index].last_reader});
  starts_ = cut_into_segments(sizes, limits);
  for (size_t segment = 0; segment < segment_count(); ++segment) {
    int64_t bytes = 0;
    for (auto [index, end] = entries_in(segment); index < end; ++index) bytes += sizes[index].bytes;
    allowance_ = std::max(allowance_, bytes);
    total_bytes_ += bytes;
  }
  allowance_ = std::min({allowance_, limits.most, limits.resident});
}

std::span<const Tape::Occurrence> Tape::occurrences(ir::ValueId id) const {
  return id == ir::kAbsent ? std::span<const Occurrence>() : occurrences_[id];
}

bool Tape::is_tracked(const View& view) const {
  return std::ranges::any_of(view.tensors(), [this](const View& tensor) {
    return tensor.buffer != kNoBuffer && buffers_[tensor.buffer].is_tracked;
  });
}

size_t Tape::segment_of(Index entry) const {
  return std::upper_bound(starts_.begin(), starts_.end() - 1, entry) - starts_.begin() - 1;
}

void Tape::focus(size_t segment) {
  if (std::exchange(focused_, segment) == segment) return;
  for (const Index entry : std::exchange(kept_for_focus_, {})) drop(entry);
  release_checkpoints();
}

void Tape::release_checkpoints() {
  for (const Index entry : std::exchange(paged_in_, {}))
    std::ranges::for_each(held(entry), release_pages);
}

Tensor Tape::load(const View& view) {
  if (is_sequence(view.tensor.dtype())) {
    std::vector<Tensor> items;
    items.reserve(view.items.size());
    for (const View& item : view.items) items.push_back(load(item));
    return Tensor::sequence(element_of(view.tensor.dtype()), std::move(items));
  }
  if (view.buffer == kNoBuffer) return view.tensor;
  const Index entry = buffers_[view.buffer].entry;
  const Tensor storage = evaluate(entry, view.buffer - entries_[entry].first_buffer);
  if (retentions_[entry].is_paged_out) paged_in_.insert(entry);
  return view.of(storage);
}

std::vector<Tensor> Tape::compute(Index index) {
  const size_t segment = segment_of(index);
  if (std::exchange(last_computed_, segment) != segment) release_checkpoints();
  const Entry& entry = entries_[index];
  std::vector<Tensor> operands;
  operands.reserve(entry.operands.size());
  for (const View& view : entry.operands) operands.push_back(load(view));
  if (!entry.node) return {stacked(operands)};

  std::vector<Tensor> outputs(entry.node->outputs.size());
  entry_for(entry.node->op)
      .kernel({*entry.node, pointers_to(*entry.node, operands), outputs, pool_});
  for (const View& view : entry.operands) {
    if (view.buffer == kNoBuffer) release_pages(view.tensor);
  }
  const std::vector<const Tensor*> results = flattened(outputs);
  std::vector<Tensor> storage;
  for (const Buffer& buffer : std::span(buffers_).subspan(entry.first_buffer, entry.buffer_count))
    storage.push_back(*results[buffer.position]);
  return storage;
}

bool Tape::keep(Index entry, std::vector<Tensor>& results) {
  Retention& retention = retentions_[entry];
  const size_t segment = segment_of(entry);
  if (retention.last_reader < entries_in(segment).second) {
    if (segment == focused_) kept_for_focus_.push_back(entry);
    return segment == focused_;
  }
  if (resident_checkpoint_bytes_ + retention.bytes <= allowance_ || !retention.is_dense) {
    resident_checkpoint_bytes_ += retention.bytes;
    return true;
  }
  for (Tensor& result : results) result = paged_out(result, kSmallestPagedBytes);
  retention.is_paged_out = true;
  return true;
}

}  // namespace narrowcast::reference

#pragma once

#include "runtime/append_buffers.h"

namespace narrowcast::runtime {

/// The values of one run, kept between runs so that a warm one need not allocate.
struct Frame {
  /// By id.
  std::vector<Tensor> values;
  /// By the id of a node's first result, plus one for a result that is left out.
  std::vector<std::any> memos = std::vector<std::any>(values.size() + 1);
  std::vector<const Tensor*> operands;
  std::vector<Tensor> results;
};

/// Runs blocks step by step, and is the one implementation of If and Loop.
class Interpreter {
 public:
  Interpreter(Frame& frame, std::span<const ir::Type> types, ThreadPool& pool, Observer* observer,
              AppendBuffers* appends = nullptr)
      : frame_(frame), types_(types), pool_(pool), observer_(observer), appends_(appends) {}

  /// The frame must hold the values that are alive before `first_step`.
  void run(const Block& block, std::span<const Tensor> arguments, std::span<Tensor> results,
           size_t first_step = 0);

 private:
  /// The same, once the block's inputs are set.
  void complete(const Block& block, std::span<Tensor> results, size_t first_step = 0);
  void run_steps(std::span<const Step> steps);
  void run_kernel(const Step& step);
  void run_if(const Step& step);
  void run_loop(const Step& step);
  Tensor stack(const std::vector<Tensor>& slices, const Block& body, size_t output) const;
  void set(ir::ValueId id, Tensor tensor);
  void release(const ir::ValueIds& ids);

  Frame& frame_;
  std::span<const ir::Type> types_;
  ThreadPool& pool_;
  Observer* observer_;
  AppendBuffers* appends_;
};

}  // namespace narrowcast::runtime

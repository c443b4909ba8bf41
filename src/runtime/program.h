#pragma once

#include <memory>

#include "runtime/observer.h"

namespace narrowcast::runtime {

/// An output of one run that is an input of the next, such as a decoder's past keys.
struct Link {
  size_t output = 0;
  size_t input = 0;
  /// The input's declaration, which the output must fit.
  Port port;

  /// The linked one of `results`, in the input's type. Fails if it does not fit.
  Tensor carry(std::span<const Tensor> results) const;
};
using Links = std::vector<Link>;

/// A series of runs of one program. It owns their workspace and the tensors that they carry over.
/// One thread uses it at a time.
class State {
 public:
  explicit State(Links links) : links_(std::move(links)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  virtual ~State() = default;

  /// Runs the program on with_carried(inputs). A run that fails changes nothing. A linked result
  /// may be a strided view that shares storage with earlier ones, but no result ever changes.
  std::vector<Tensor> run(std::span<const Tensor> inputs, ThreadPool& pool,
                          Observer* observer = nullptr);

  /// `inputs`, with the last run's linked results in place of the linked ones. Before the first run
  /// they keep their own values, and after it they need none.
  std::vector<Tensor> with_carried(std::span<const Tensor> inputs) const;

 protected:
  const Links& links() const { return links_; }
  /// By the position of the output: the last run's linked results. Empty before the first run.
  const std::vector<Tensor>& carried() const { return carried_; }

 private:
  virtual std::vector<Tensor> execute(std::span<const Tensor> inputs, ThreadPool& pool,
                                      Observer* observer) = 0;

  Links links_;
  std::vector<Tensor> carried_;
};

/// A compiled module, ready to run at any input sizes. It never changes, so threads can share it.
class Program {
 public:
  Program() = default;
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  virtual ~Program() = default;

  /// One run that carries nothing over. `inputs` must match the module's ports. The results are
  /// row-major and share no storage.
  virtual std::vector<Tensor> run(std::span<const Tensor> inputs, ThreadPool& pool,
                                  Observer* observer = nullptr) const = 0;

  /// Otherwise each byte of that boolean input must be 0 or 1.
  virtual bool takes_any_byte_for_true(size_t /*input*/) const { return false; }

  /// The state must not outlive the program. By default it passes results back through run().
  virtual std::unique_ptr<State> start(Links links) const;
};

}  // namespace narrowcast::runtime

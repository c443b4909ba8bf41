#include "runtime/program.h"

#include "runtime/ports.h"

namespace narrowcast::runtime {
namespace {

class PlainState final : public State {
 public:
  PlainState(const Program& program, Links links) : State(std::move(links)), program_(program) {}

 private:
  std::vector<Tensor> execute(std::span<const Tensor> inputs, ThreadPool& pool,
                              Observer* observer) override {
    return program_.run(inputs, pool, observer);
  }

  const Program& program_;
};

}  // namespace

Tensor Link::carry(std::span<const Tensor> results) const {
  const Tensor& value = results[output];
  if (!port.admits(value.shape()) || is_float(value.dtype()) != is_float(port.dtype)) {
    refuse_input(value, port, ", so that output cannot be carried to it");
  }
  return value.dtype() == port.dtype ? value : value.contiguous(port.dtype);
}

std::vector<Tensor> State::run(std::span<const Tensor> inputs, ThreadPool& pool,
                               Observer* observer) {
  std::vector<Tensor> results = execute(with_carried(inputs), pool, observer);
  carried_.resize(results.size());
  for (const Link& link : links_) carried_[link.output] = results[link.output];
  return results;
}

std::vector<Tensor> State::with_carried(std::span<const Tensor> inputs) const {
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  if (carried_.empty()) return all;
  for (const Link& link : links_) all[link.input] = link.carry(carried_);
  return all;
}

std::unique_ptr<State> Program::start(Links links) const {
  return std::make_unique<PlainState>(*this, std::move(links));
}

}  // namespace narrowcast::runtime

#include "properties/agreement.h"

#include <cmath>
#include <random>

#include "reference/reference.h"

namespace narrowcast::test {
namespace {

constexpr int kMostReplays = 200;
constexpr double kMargin = 3;

// One step of a 16-bit type. Wider ones get a few, for long sums and approximated functions.
double relative_error_of(DType dtype) {
  if (dtype == DType::kF16) return 0x1p-10;
  if (dtype == DType::kBF16) return 0x1p-7;
  return dtype == DType::kF32 ? 0x1p-20 : 0x1p-45;
}

// Functions such as Erf and Sigmoid are not exact in relation to a tiny result.
double absolute_error_of(DType dtype) { return dtype == DType::kF64 ? 0x1p-45 : 0x1p-22; }

class Disturber : public runtime::Observer {
 public:
  // NOLINTNEXTLINE(*-random-generator-seed): a failure must repeat.
  explicit Disturber(const ir::Module& module) : module_(module) {}

  void on_value(ir::ValueId id, Tensor& tensor) override {
    const bool is_inner = std::cmp_greater_equal(id, module_.values.size());
    if (!is_float(tensor.dtype()) || (is_inner && !inside_nodes)) return;
    const DType declared = is_inner ? DType::kF32 : module_.dtype(id);
    std::vector<double> elements = tensor.to_vector<double>();
    for (double& element : elements) {
      const double error =
          (std::abs(element) * relative_error_of(declared)) + absolute_error_of(declared);
      if (element != 0) element += std::uniform_real_distribution(-error, error)(generator_);
    }
    tensor = Tensor::of(tensor.shape(), elements).contiguous(tensor.dtype());
  }

  /// Whether the steps of expansions round too, as the mean in a normalisation does.
  bool inside_nodes = false;

 private:
  const ir::Module& module_;
  std::mt19937 generator_;
};

}  // namespace

testing::AssertionResult agree(const RandomGraph& graph, const std::vector<Tensor>& got,
                               const std::vector<Tensor>& expected) {
  ThreadPool pool(1);
  Disturber disturber(graph.module);
  const auto precise = reference::compile_precise(graph.module);
  const std::vector<Tensor> exact = precise->run(graph.inputs, pool);
  for (size_t output = 0; output < expected.size(); ++output) {
    if (got[output].dtype() != expected[output].dtype() ||
        got[output].shape() != expected[output].shape()) {
      return testing::AssertionFailure() << "output " << output << " has another type or shape";
    }
    const std::vector<double> ours = got[output].to_vector<double>();
    const std::vector<double> theirs = expected[output].to_vector<double>();
    const std::vector<double> centre = exact[output].to_vector<double>();
    std::vector<double> reach(centre.size(), absolute_error_of(graph.module.outputs[output].dtype));
    int replays = 0;
    for (size_t i = 0; i < ours.size(); ++i) {
      while (!(std::abs(ours[i] - theirs[i]) <= kMargin * reach[i]) && !std::isinf(reach[i])) {
        if (++replays > kMostReplays) {
          return testing::AssertionFailure()
                 << "element " << i << " of output " << output << " is " << ours[i] << ", not "
                 << theirs[i] << "; it is " << centre[i]
                 << " in precise mode, where rounding moves it by " << reach[i];
        }
        disturber.inside_nodes = replays > kMostReplays / 2;
        const auto moved = precise->run(graph.inputs, pool, &disturber)[output].to_vector<double>();
        for (size_t k = 0; k < reach.size(); ++k) {
          reach[k] =
              std::isnan(moved[k]) ? INFINITY : std::max(reach[k], std::abs(moved[k] - centre[k]));
        }
      }
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace narrowcast::test

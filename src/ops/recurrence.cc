#include "ops/recurrence.h"

#include <strings.h>

#include "base/errors.h"

namespace narrowcast::ops {
namespace {

using Names = std::vector<std::string>;
using Floats = std::vector<float>;

struct KnownActivation {
  const char* name;
  std::optional<float> alpha;
  std::optional<float> beta;
};

// With the defaults of the parameters that each takes.
constexpr KnownActivation kActivations[] = {
    {"Sigmoid"},
    {"Tanh"},
    {"Relu"},
    {"Softsign"},
    {"Softplus"},
    {"Affine", 1, 0},
    {"ScaledTanh", 1, 1},
    {"HardSigmoid", 0.2F, 0.5F},
    {"LeakyRelu", 0.01F},
    {"ThresholdedRelu", 1},
    {"Elu", 1},
};

// Hands out an attribute's values in turn, to the activations that take one.
class Parameters {
 public:
  explicit Parameters(const Floats* values)
      : left_(values ? std::span(*values) : std::span<float>()) {}

  float take(std::optional<float> fallback) {
    if (!fallback || left_.empty()) return fallback.value_or(0);
    return std::exchange(left_, left_.subspan(1))[0];
  }

 private:
  std::span<const float> left_;
};

}  // namespace

Recurrence Recurrence::from(const ir::Attributes& attributes) {
  Recurrence result{.size = attributes.integer("size", 0),
                    .gates = attributes.dims("gates", {}),
                    .variant = attributes.flag("variant"),
                    .reverse = attributes.flag("reverse"),
                    .packed = attributes.flag("packed"),
                    .per_sequence = attributes.flag("per_sequence"),
                    .quantizes_state = attributes.flag("quantizes_state")};
  if (const auto* clip = attributes.find<float>("clip")) result.clip = *clip;
  const Floats& parameters = *attributes.find<Floats>("parameters");
  for (const std::string& name : *attributes.find<Names>("activations")) {
    const size_t first = 2 * result.activations.size();
    result.activations.push_back({name, parameters[first], parameters[first + 1]});
  }
  return result;
}

ir::Attributes Recurrence::attributes() const {
  Names names;
  Floats parameters;
  for (const auto& [name, alpha, beta] : activations) {
    names.push_back(name);
    parameters.insert(parameters.end(), {alpha, beta});
  }
  ir::Attributes result{{"size", size},
                        {"gates", ir::Ints(gates.begin(), gates.end())},
                        {"activations", names},
                        {"parameters", parameters},
                        {"variant", int64_t{variant}},
                        {"reverse", int64_t{reverse}},
                        {"packed", int64_t{packed}},
                        {"per_sequence", int64_t{per_sequence}},
                        {"quantizes_state", int64_t{quantizes_state}}};
  if (clip) result.set("clip", *clip);
  return result;
}

std::vector<Recurrence::Activation> activations_of(const ir::Attributes& attributes,
                                                   std::span<const std::string_view> defaults,
                                                   size_t directions) {
  const auto* names = attributes.find<Names>("activations");
  if (names && names->size() < directions * defaults.size()) {
    fail("expected {} activations for each direction, but got {} in all", defaults.size(),
         names->size());
  }
  Parameters alphas(attributes.find<Floats>("activation_alpha"));
  Parameters betas(attributes.find<Floats>("activation_beta"));
  std::vector<Recurrence::Activation> result;
  for (size_t i = 0; i < directions * defaults.size(); ++i) {
    const std::string name = names ? (*names)[i] : std::string(defaults[i % defaults.size()]);
    const auto* known = std::ranges::find_if(kActivations, [&](const KnownActivation& entry) {
      return strcasecmp(entry.name, name.c_str()) == 0;
    });
    if (known == std::end(kActivations)) fail("there is no activation {}", in_quotes(name));
    result.push_back({known->name, alphas.take(known->alpha), betas.take(known->beta)});
  }
  return result;
}

}  // namespace narrowcast::ops

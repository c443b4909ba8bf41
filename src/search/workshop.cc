#include "search/workshop.h"

#include "reference/reference.h"
#include "search/size_deciders.h"

namespace narrowcast::search {

Workshop::Workshop(ir::Module module, const Request& request, const SampleSplit& split,
                   const runtime::Backend& backend)
    : module_(std::move(module)),
      split_(split),
      backend_(backend),
      calibration_(split.calibrate(module_)) {
  const auto inputs = [this]() -> const analysis::ProductInputs& { return product_inputs(); };
  const DType half = half_of(request.to);
  target_ = half != DType::kNone
                ? half_target(half, module_, calibration_)
                : quantized_target(request.to, module_, calibration_, inputs, split.pool());
  sites_ = find_sites(module_, *target_, request, find_size_deciders(module_, calibration_));
  ir::for_each_node(module_.graph, [&](const ir::Node& node) {
    multiply_adds_ += statistics(node).multiply_adds;
  });
}

const analysis::ProductInputs& Workshop::product_inputs() {
  if (product_inputs_) return *product_inputs_;
  analysis::ProductInputs& inputs = product_inputs_.emplace(module_, calibration_, split_.pool());
  split_.observe(*reference::compile_precise(module_), split_.for_repairs(), "studying inputs",
                 inputs);
  return inputs;
}

std::unique_ptr<runtime::Program> Workshop::stand_in(const Plan& plan) {
  return backend_.simulate_strict(make(plan));
}

Measurement Workshop::measure(const Plan& plan) {
  const Forms forms = forms_of(sites_, plan);
  if (const auto found = measured_.find(forms); found != measured_.end()) return found->second;
  const auto program = stand_in(plan);
  Measurement measurement = split_.measure(*program, split_.fitting(), "trying plans");
  if (std::ranges::any_of(forms, [](const auto& entry) { return entry.second.is_repaired(); })) {
    // Repairs flatter the samples that they were fitted to.
    const double unseen = split_.measure(*program, split_.unseen_by_repairs()).error;
    if (unseen > measurement.error) {
      measurement.upper_bound += unseen - std::exchange(measurement.error, unseen);
    }
  }
  return measured_[forms] = measurement;
}

}  // namespace narrowcast::search

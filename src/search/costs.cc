#include "search/costs.h"

#include <cmath>

#include "ops/registry.h"
#include "reference/reference.h"

namespace narrowcast::search {
namespace {

struct Representative {
  size_t sample;
  // How many samples it stands for.
  double count = 0;
  int64_t elements = 0;
};

// Neighbours in size are merged into `most` runs of about equal count, each shown by its middle.
std::vector<Representative> thinned(std::vector<Representative> all, double total, double most) {
  if (static_cast<double>(all.size()) <= most) return all;
  std::ranges::stable_sort(all, {}, &Representative::elements);
  const double each = total / most;
  std::vector<Representative> few;
  double passed = 0;
  double next_middle = each / 2;
  for (const Representative& shape : all) {
    passed += shape.count;
    const double runs = std::ceil((passed - next_middle) / each);
    if (runs <= 0) continue;
    few.push_back({shape.sample, runs * each});
    next_middle += runs * each;
  }
  return few;
}

// A sample for each set of input shapes, as far as a fixed amount of work allows. In a model with
// branches or loops the values decide the work too, so there each sample stands for itself.
std::vector<Representative> samples_by_shape(const SearchSpace& space) {
  constexpr double kMultiplyAdds = 5e9;
  const SampleSplit& split = space.split();
  const bool branches = std::ranges::any_of(
      space.module().graph.nodes, [](const ir::Node& node) { return !node.bodies.empty(); });
  std::vector<Representative> samples;
  std::map<std::string, size_t> places;
  for (const size_t sample : split.all()) {
    std::string shapes = branches ? std::to_string(sample) : "";
    int64_t elements = 0;
    for (const Tensor& input : split.inputs(sample)) {
      shapes += to_string(input.shape());
      elements += input.size();
    }
    const auto [place, is_new] = places.try_emplace(shapes, samples.size());
    if (is_new) samples.push_back({sample, 0, elements});
    samples[place->second].count += 1;
  }
  if (branches) return samples;
  const double most = std::max(3.0, kMultiplyAdds / (split.multiply_adds() + 1));
  return thinned(std::move(samples), static_cast<double>(split.all().size()), std::floor(most));
}

// Adds up what each run of a group's member would cost under each of the group's candidates.
class CostCounter final : public runtime::Observer {
 public:
  CostCounter(SearchSpace& space, runtime::CostModel model)
      : module_(space.module()), groups_(space.groups()), model_(model) {
    for (const ir::Value& value : module_.values) shapes_.push_back(value.constant.shape());
    for (size_t index = 0; index < groups_.size(); ++index) {
      const NodeGroup& group = groups_[index];
      costs.emplace_back(group.candidates.size() + 1);
      for (const NodeGroup::Member& member : group.members) {
        members_[analysis::key_of(*member.node)] = {index, &member};
        ++readers_[member.node->input(0)];
      }
      // A table is not read whole.
      if (std::ranges::any_of(group.members, is_product)) weights_ += group.weights;
    }
  }

  void on_value(ir::ValueId id, Tensor& tensor) override {
    if (std::cmp_greater_equal(id, shapes_.size())) return;  // It is inside an expansion.
    shapes_[id] = tensor.shape();
    const auto found = members_.find(id);
    if (found == members_.end()) return;
    const auto [index, member] = found->second;
    runtime::Job job = job_of(*member);
    for (size_t candidate = 0; candidate < costs[index].size(); ++candidate) {
      const Recipe recipe = groups_[index].recipe_of(*member, candidate);
      job.activations = recipe.activations;
      job.weights = recipe.weights;
      job.is_smoothed = recipe.transforms.smoothing;
      job.is_rotated = recipe.transforms.rotation;
      costs[index][candidate] += repeats * model_(job);
    }
  }

  /// How many samples the present run stands for.
  double repeats = 1;
  std::vector<std::vector<double>> costs;

 private:
  static bool is_product(const NodeGroup::Member& member) {
    return ops::definition(member.node->op).role == ops::Role::kProduct;
  }

  runtime::Job job_of(const NodeGroup::Member& member) {
    const ir::Node& node = *member.node;
    const auto shape_of = [&](ir::ValueId id) { return id == ir::kAbsent ? Shape{} : shapes_[id]; };
    const ir::ValueIds& weights = member.offer.weights;
    runtime::Job job{.node = node,
                     .input = shape_of(node.input(0)),
                     .filters = weights.empty() ? Shape{} : shapes_[weights[0]],
                     .result = shapes_[analysis::key_of(node)],
                     .readers = readers_[node.input(0)],
                     .model_weights = weights_};
    if (is_product(member)) job.multiply_adds = analysis::multiply_adds(node, shape_of);
    for (const ir::ValueId id : weights) {
      job.weight_count += static_cast<double>(shapes_[id].elements());
    }
    return job;
  }

  const ir::Module& module_;
  const std::vector<NodeGroup>& groups_;
  runtime::CostModel model_;
  std::vector<Shape> shapes_;
  /// By the node's key: its group, and itself.
  std::map<ir::ValueId, std::pair<size_t, const NodeGroup::Member*>> members_;
  std::map<ir::ValueId, int> readers_;
  double weights_ = 0;
};

}  // namespace

std::vector<std::vector<double>> estimate_costs(SearchSpace& space, runtime::CostModel model) {
  const SampleSplit& split = space.split();
  const auto program = reference::compile_precise(space.module(), reference::Sums::kSingle);
  const auto samples = samples_by_shape(space);
  CostCounter counter(space, model);
  for (size_t done = 0; done < samples.size(); ++done) {
    split.progress()("weighing candidates", done, samples.size());
    counter.repeats = samples[done].count;
    program->run(split.inputs(samples[done].sample), split.pool(), &counter);
  }
  return std::move(counter.costs);
}

}  // namespace narrowcast::search

#include "search/sites.h"

#include <fnmatch.h>

#include "base/errors.h"

namespace narrowcast::search {
namespace {

bool matches(const ir::Module& module, const ir::Node& node, const std::string& pattern) {
  const ir::ValueId result = analysis::key_of(node);
  const std::array names{node.name, result == ir::kAbsent ? "" : module.values[result].name,
                         std::string(name_of(node.op))};
  // The parts of an expanded node go by its operator too, which ends their origin.
  if (node.origin.ends_with("(" + pattern + ")")) return true;
  // A name is also taken literally, as those that exporters make are full of brackets.
  return std::ranges::any_of(names, [&](const std::string& name) {
    return !name.empty() && (name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0);
  });
}

void restrict(const ir::Module& module, const ir::Node& node, const Request& request,
              Options& options) {
  if (request.weights_only) {
    std::erase_if(options.forms, [&](const Form& form) { return form.multiplies_narrow(); });
  }
  if (is_pinned(module, node, request)) {
    options.forms.clear();
    options.obstacle = "it is pinned";
  }
}

// The storage of a node's largest weights, if they are large enough for a second copy to matter.
const void* main_weights(const ir::Module& module, const Options& options) {
  constexpr int64_t kFewestShared = 1024;
  const Tensor* largest = nullptr;
  for (const ir::ValueId id : options.weights) {
    if (!largest || module.constant(id)->size() > largest->size()) largest = module.constant(id);
  }
  return largest && largest->size() >= kFewestShared ? largest->data() : nullptr;
}

// The forms in which all members can read one copy of their weights.
std::vector<Form> common_forms(const Site& site) {
  std::vector<Form> forms;
  for (const Site::Member& member : site.members) {
    for (Form form : member.options.forms) {
      form.fitted = form.smoothed = false;
      const bool only_for_products = form.weights == Storage::kUint8 ||
                                     form.weights == Storage::kInt4 ||
                                     form.weights == Storage::kFp8;
      if (!only_for_products && std::ranges::count(forms, form) == 0) forms.push_back(form);
    }
  }
  std::ranges::stable_sort(forms, std::greater{}, &Form::multiplies_narrow);
  return forms;
}

// A repair suits one reader, so the other needs a copy. Two narrow ones still halve the weights,
// but only narrow arithmetic is worth that.
void add_repaired_forms(Site& site) {
  if (site.members.size() > 2 || std::ranges::none_of(site.forms, &Form::multiplies_narrow)) return;
  for (const Site::Member& member : site.members) {
    for (const Form& form : member.options.forms) {
      const bool is_int8 = form.weights != Storage::kInt4 && form.weights != Storage::kFp8;
      if (form.is_repaired() && is_int8 && std::ranges::count(site.forms, form) == 0) {
        site.forms.push_back(form);
      }
    }
  }
}

}  // namespace

Form Site::form_of(const Member& member, size_t rung) const {
  if (rung >= forms.size()) return {};
  const Form& form = forms[rung];
  if (std::ranges::count(member.options.forms, form) > 0) return form;
  return form.is_repaired() ? member.options.forms.back() : Form{.weights = form.weights};
}

double Site::bytes_for_each_weight(size_t rung) const {
  if (!forms[rung].is_repaired()) return bytes_per_weight(forms[rung].weights);
  double bytes = 0;
  for (const Member& member : members) bytes += bytes_per_weight(form_of(member, rung).weights);
  return bytes;
}

std::vector<Site> find_sites(const ir::Module& module, const Target& target, const Request& request,
                             const std::vector<bool>& size_deciders) {
  std::vector<Site> sites;
  std::map<const void*, size_t> by_weights;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    std::optional<Options> options = target.survey(node);
    if (!options) return;
    if (size_deciders[analysis::key_of(node)] && options->obstacle != kComputesIndex) {
      options->forms.clear();
      options->obstacle = "a tensor's size is rounded from its result";
    }
    restrict(module, node, request, *options);
    const void* weights = main_weights(module, *options);
    const size_t index =
        weights ? by_weights.try_emplace(weights, sites.size()).first->second : sites.size();
    if (index == sites.size()) {
      Site& site = sites.emplace_back(std::vector<Site::Member>(), options->forms);
      for (const ir::ValueId id : options->weights)
        site.weights += static_cast<double>(module.constant(id)->size());
    }
    sites[index].members.push_back({&node, std::move(*options)});
  });

  std::map<const void*, size_t> readers;
  const std::vector<int> uses = ir::count_uses(module);
  for (size_t id = 0; id < uses.size(); ++id)
    readers[module.values[id].constant.data()] += uses[id];
  for (const auto& [weights, index] : by_weights) {
    Site& site = sites[index];
    if (site.members.size() > 1) {
      site.forms = common_forms(site);
      add_repaired_forms(site);
    }
    const auto stays_wide = [](const Site::Member& member) { return member.options.forms.empty(); };
    if (readers[weights] == site.members.size() && std::ranges::none_of(site.members, stays_wide))
      continue;
    site.forms.clear();
    for (Site::Member& member : site.members) {
      if (!stays_wide(member)) member.options.obstacle = "its weights are needed wide elsewhere";
    }
  }
  return sites;
}

Forms forms_of(const std::vector<Site>& sites, const Plan& plan) {
  Forms forms;
  for (size_t index = 0; index < sites.size(); ++index) {
    for (const Site::Member& member : sites[index].members) {
      forms[analysis::key_of(*member.node)] = sites[index].form_of(member, plan[index]);
    }
  }
  return forms;
}

Plan level(const std::vector<Site>& sites, size_t rung) {
  Plan plan(sites.size());
  std::ranges::transform(sites, plan.begin(),
                         [=](const Site& site) { return std::min(rung, site.forms.size()); });
  return plan;
}

size_t level_count(const std::vector<Site>& sites) {
  size_t count = 0;
  for (const Site& site : sites) count = std::max(count, site.forms.size());
  return count;
}

bool is_pinned(const ir::Module& module, const ir::Node& node, const Request& request) {
  return std::ranges::any_of(request.keep,
                             [&](const auto& pattern) { return matches(module, node, pattern); });
}

void check_patterns(const ir::Module& module, const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    bool found = false;
    ir::for_each_node(module.graph,
                      [&](const ir::Node& node) { found |= matches(module, node, pattern); });
    if (!found)
      fail("no node's name, output or operator matches the pattern {}", in_quotes(pattern));
  }
}

}  // namespace narrowcast::search

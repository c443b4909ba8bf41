#pragma once

#include "search/search_space.h"

namespace narrowcast::search {

/// By group: the time that `model` gives each candidate, and last the fallback, over all samples.
std::vector<std::vector<double>> estimate_costs(SearchSpace& space, runtime::CostModel model);

}  // namespace narrowcast::search

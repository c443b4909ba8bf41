#pragma once

#include "search/search_space.h"

namespace narrowcast::search {

/// The squared error that each group causes alone on each of its candidates. Adjoints estimate all
/// groups at once, and real runs correct the estimates that first order gets wrong.
Sensitivities rank_candidates(SearchSpace& space, double budget);

}  // namespace narrowcast::search

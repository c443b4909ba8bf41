#pragma once

#include "search/search_space.h"

// What a conversion did, in the user's terms.
namespace narrowcast::search {

/// Adds what `plan` narrows, repairs and leaves wide. `searched` is the plan that the budget alone
/// led to, before it was tidied.
void describe(SearchSpace& space, const Plan& plan, const Plan& searched, const Request& request,
              Narrowing& narrowing);

/// Why no plan narrows anything.
std::string reason_for_nothing(SearchSpace& space, const Request& request, double budget);

}  // namespace narrowcast::search

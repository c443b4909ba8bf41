#pragma once

#include "search/workshop.h"

namespace narrowcast::search {

/// The squared error that each site causes alone on each of its rungs. Adjoints estimate all sites
/// at once, and real runs correct the estimates that first order gets wrong.
Harms rank_sites(Workshop& workshop, double budget);

}  // namespace narrowcast::search

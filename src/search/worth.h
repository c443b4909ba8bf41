#pragma once

#include "search/workshop.h"

namespace narrowcast::search {

/// What each rung of each site is worth. A site's rungs are put in that order, and those that are
/// worth nothing are dropped.
///
/// For a named format, worth is the shares of the model's multiply-adds and bytes that a rung
/// narrows. For Format::kAuto it is the share of time that it saves on this machine, or of bytes.
std::vector<Ladder> weigh_sites(Workshop& workshop, const Request& request);

}  // namespace narrowcast::search

#pragma once

#include "search/search_space.h"

namespace narrowcast::search {

/// What each candidate of each group gains over the group's fallback. The candidates are put in
/// that order, and those that gain nothing are dropped.
///
/// For a named format, the gain is the shares of the model's multiply-adds and bytes that a
/// candidate narrows. For Format::kAuto it is the share of time that it saves by the cost model of
/// the target, or of bytes. Nothing is timed, so the gains are the same in every run.
std::vector<Gains> weigh_candidates(SearchSpace& space, const Request& request);

}  // namespace narrowcast::search

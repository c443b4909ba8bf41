#pragma once

#include <string>
#include <string_view>

#include "narrowcast/explain.h"

namespace narrowcast {

/// The files of page/ as one document, which cmake/ReportPage.cmake puts together.
std::string_view page_template();

/// What the page shows: the explanation's JSON with `title` and `nodes`, and with `causes` as
/// positions in `nodes`.
std::string page_data(const Explanation& explanation, std::string_view title);

}  // namespace narrowcast

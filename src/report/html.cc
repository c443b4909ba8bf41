#include "base/errors.h"
#include "base/files.h"
#include "narrowcast/report.h"
#include "report/page.h"

namespace narrowcast {
namespace {

// Only a '<' can end a script element or open a comment in one. JSON has it only inside strings,
// where an escape means the same.
std::string inert_in_script(std::string_view json) {
  std::string escaped;
  escaped.reserve(json.size());
  for (const char character : json) {
    if (character == '<') {
      escaped += "\\u003c";
    } else {
      escaped += character;
    }
  }
  return escaped;
}

}  // namespace

std::string to_html(const Explanation& explanation, std::string_view title) {
  constexpr std::string_view kSlot = "{{data}}";
  std::string page(page_template());
  const size_t position = page.find(kSlot);
  ensure(position != std::string::npos, "the page has a place for its data");
  page.replace(position, kSlot.size(), inert_in_script(page_data(explanation, title)));
  return page;
}

void save_html(const Explanation& explanation, std::string_view title,
               const std::filesystem::path& path) {
  check_writable(path, explanation.sources);
  replace_file(path, to_html(explanation, title));
}

}  // namespace narrowcast

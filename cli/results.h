#pragma once

#include <iostream>

#include "commands.h"
#include "narrowcast/report.h"

// How commands show what they found.
namespace narrowcast::cli {

template <class Result>
void print(const Result& result, const Arguments& arguments) {
  std::cout << (arguments.json ? to_json(result) : to_text(result));
}

inline void warn(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) std::cerr << "warning: " << warning << '\n';
}

inline Status conclude(const Conversion& conversion, const Arguments& arguments) {
  warn(conversion.warnings);
  if (!conversion.model) std::cerr << "narrowcast: nothing written: " << conversion.failure << '\n';
  if (conversion.model || arguments.json) print(conversion, arguments);
  return conversion.within_budget() ? kDone : kOverBudget;
}

inline Status conclude(const Verdict& verdict, const Arguments& arguments) {
  warn(verdict.warnings);
  print(verdict, arguments);
  return verdict.within_budget() ? kDone : kOverBudget;
}

}  // namespace narrowcast::cli

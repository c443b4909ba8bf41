#include "run_model.h"
#include "target.h"
#include "tosa/import.h"

namespace narrowcast::fuzz {

void read(std::string_view bytes) {
  run_model(Model(tosa::parse(bytes), std::ssize(bytes)), std::hash<std::string_view>()(bytes));
}

}  // namespace narrowcast::fuzz

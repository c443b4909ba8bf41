#include "run_model.h"
#include "target.h"

namespace narrowcast::fuzz {

// Each input takes one path, as an Error on one would hide the others.
void read(std::string_view bytes) {
  const size_t seed = std::hash<std::string_view>()(bytes);
  const Model model = Model::from_bytes(bytes);
  if (seed % 5 == 0) {
    Model::from_bytes(model.to_bytes());
  } else {
    run_model(model, seed);
  }
}

}  // namespace narrowcast::fuzz

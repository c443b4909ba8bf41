#include "base/errors.h"
#include "samples/numpy_files.h"
#include "target.h"

void narrowcast::fuzz::read(std::string_view bytes) {
  const Tensor array = parse_npy(bytes, nullptr);
  ensure(parse_npy(format_npy(array), nullptr) == array, "an array can be written and read back");
}

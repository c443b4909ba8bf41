#include "search/target.h"

#include "reference/reference.h"

namespace narrowcast::search {

const runtime::Backend& backend_of(const Target& target) {
  return target.backend() ? *target.backend() : reference::backend();
}

}  // namespace narrowcast::search

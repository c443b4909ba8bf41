#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <new>

#include "narrowcast/error.h"
#include "narrowcast/interruption.h"
#include "target.h"

namespace {
struct OutOfTime {};
}  // namespace

// NOLINTBEGIN(*-identifier-naming, *-reserved-identifier): the names are the runtimes'.

// A large allocation fails as it would on a small machine.
extern "C" const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=32:detect_container_overflow=0";
}

// An input may ask for endless work. Work that cannot be interrupted is libFuzzer's timeout.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::clock_t deadline = std::clock() + (CLOCKS_PER_SEC / 4);
  const narrowcast::Interruption limit([=] {
    if (std::clock() > deadline) throw OutOfTime();
  });
  try {
    narrowcast::fuzz::read({reinterpret_cast<const char*>(data), size});
  } catch (const narrowcast::Error&) {
    return 0;
  } catch (const std::bad_alloc&) {
    return 0;
  } catch (const OutOfTime&) {
    return -1;  // Keeps it out of the corpus.
  }
  return 0;
}

// NOLINTEND(*-identifier-naming, *-reserved-identifier)

// The address sanitizer's own would end the program in place of throwing.
void* operator new(size_t size) {
  if (void* block = std::malloc(std::max<size_t>(size, 1))) return block;
  throw std::bad_alloc();
}

void* operator new(size_t size, const std::nothrow_t&) noexcept { return std::malloc(size); }

void operator delete(void* block) noexcept { std::free(block); }

void operator delete(void* block, size_t) noexcept { std::free(block); }

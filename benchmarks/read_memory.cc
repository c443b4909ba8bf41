// Reads an array as fast as the processor can, to measure its memory's bandwidth.
#include <array>
#include <cstddef>
#include <cstdint>

namespace {

using Line = uint64_t __attribute__((vector_size(64)));

template <size_t Streams>
uint64_t read_streams(const Line* lines, size_t count) {
  constexpr size_t kLookAhead = 32;
  const size_t length = count / Streams;
  Line seen{};
  for (size_t i = 0; i < length; ++i) {
    for (size_t stream = 0; stream < Streams; ++stream) {
      __builtin_prefetch(lines + (stream * length) + i + kLookAhead);
      seen |= lines[(stream * length) + i];
    }
  }
  uint64_t bits = 0;
  for (size_t i = 0; i < sizeof seen / sizeof bits; ++i) bits |= seen[i];
  return bits;
}

}  // namespace

/// `data` is aligned to 64 bytes. Each thread reads its share as 2^`doublings` streams.
extern "C" uint64_t read_memory(const void* data, size_t bytes, int threads, int doublings) {
  constexpr std::array kReaders{read_streams<1>, read_streams<2>, read_streams<4>, read_streams<8>};
  const size_t share = bytes / sizeof(Line) / threads;
  uint64_t bits = 0;
#pragma omp parallel for num_threads(threads) reduction(| : bits)
  for (int thread = 0; thread < threads; ++thread) {
    bits |= kReaders[doublings](static_cast<const Line*>(data) + (thread * share), share);
  }
  return bits;
}

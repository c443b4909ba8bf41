#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

// Elements that lie side by side. A call to the C library costs more than a short run does.
namespace narrowcast {

/// The two must not overlap.
template <class T>
void copy_run(const T* from, int64_t count, T* to) {
  constexpr int64_t kPiece = 16 / sizeof(T);
  if (count >= kPiece && count <= 16 * kPiece) {
    for (int64_t i = 0; i < count - kPiece; i += kPiece) {
      std::memcpy(to + i, from + i, 16);
      asm("");  // Or the compiler turns the loop back into that call.
    }
    std::memcpy(to + count - kPiece, from + count - kPiece, 16);
  } else {
    std::memcpy(to, from, count * sizeof(T));
  }
}

template <class T>
void fill_run(T value, int64_t count, T* to) {
  constexpr int64_t kPiece = 16 / sizeof(T);
  if (count < kPiece || count > 16 * kPiece) {
    std::fill_n(to, count, value);
    return;
  }
  T piece[kPiece];
  std::fill_n(piece, kPiece, value);
  for (int64_t i = 0; i < count - kPiece; i += kPiece) std::memcpy(to + i, piece, 16);
  std::memcpy(to + count - kPiece, piece, 16);
}

}  // namespace narrowcast

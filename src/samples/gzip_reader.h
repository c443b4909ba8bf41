#pragma once

#define ZLIB_CONST
#include <zlib.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace narrowcast {

bool is_gzip(std::string_view bytes);

/// Reads bytes that may be gzipped, inflating no more of them than it is asked for.
class GzipReader {
 public:
  explicit GzipReader(std::string_view bytes);
  GzipReader(const GzipReader&) = delete;
  GzipReader& operator=(const GzipReader&) = delete;
  ~GzipReader();

  /// Fills `target`, or as much as is left, and returns that count. Fails on a damaged stream.
  int64_t read(std::span<std::byte> target);
  /// No more than this can be left, so a header that promises more need not be believed.
  int64_t most_left() const;

 private:
  std::string_view rest_;
  bool gzipped_;
  z_stream stream_{};
  bool ended_ = false;
};

}  // namespace narrowcast

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

struct z_stream_s;

namespace narrowcast {

bool is_gzip(std::string_view bytes);

/// Reads bytes that may be gzipped, inflating no more of them than it is asked for.
class GzipReader {
 public:
  explicit GzipReader(std::string_view bytes);

  /// Fills `target`, or as much as is left, and returns that count. Fails on a damaged stream.
  int64_t read(std::span<std::byte> target);
  /// No more than this can be left, so a header that promises more need not be believed.
  int64_t most_left() const;

 private:
  std::string_view rest_;
  std::shared_ptr<z_stream_s> stream_;
  bool ended_ = false;
};

}  // namespace narrowcast

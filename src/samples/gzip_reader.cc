#include "samples/gzip_reader.h"

#include <algorithm>

#include "base/errors.h"

namespace narrowcast {

bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }

GzipReader::GzipReader(std::string_view bytes) : rest_(bytes), gzipped_(is_gzip(bytes)) {
  constexpr int kGzipOnly = 16;
  if (gzipped_ && inflateInit2(&stream_, MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
}

GzipReader::~GzipReader() {
  if (gzipped_) inflateEnd(&stream_);
}

int64_t GzipReader::read(std::span<std::byte> target) {
  if (!gzipped_) {
    const size_t count = rest_.copy(reinterpret_cast<char*>(target.data()), target.size());
    rest_.remove_prefix(count);
    return static_cast<int64_t>(count);
  }
  constexpr size_t kMostAtOnce = 1 << 30;
  size_t count = 0;
  while (count < target.size() && !ended_) {
    const size_t offered = std::min(rest_.size(), kMostAtOnce);
    const size_t room = std::min(target.size() - count, kMostAtOnce);
    stream_.next_in = reinterpret_cast<const Bytef*>(rest_.data());
    stream_.avail_in = offered;
    stream_.next_out = reinterpret_cast<Bytef*>(target.data() + count);
    stream_.avail_out = room;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    rest_.remove_prefix(offered - stream_.avail_in);
    count += room - stream_.avail_out;
    if (status == Z_STREAM_END) {
      // A file may hold several streams, which count as one.
      ended_ = rest_.empty();
      if (!ended_ && !is_gzip(rest_)) fail("{} stray bytes follow the gzip stream", rest_.size());
      inflateReset(&stream_);
    } else if (status == Z_BUF_ERROR) {
      fail("the gzip stream is truncated");
    } else if (status != Z_OK) {
      fail("the gzip stream is damaged: {}", stream_.msg ? stream_.msg : zError(status));
    }
  }
  return static_cast<int64_t>(count);
}

int64_t GzipReader::most_left() const {
  // Deflate spends at least two bits on a run of 258 bytes. zlib may have read a few bytes ahead.
  constexpr int64_t kHighestRatio = 1032;
  constexpr int64_t kReadAhead = 16;
  return gzipped_ ? (std::ssize(rest_) + kReadAhead) * kHighestRatio : std::ssize(rest_);
}

}  // namespace narrowcast

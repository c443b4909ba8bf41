#pragma once

#include <flatbuffers/table.h>

#include <string_view>
#include <vector>

namespace narrowcast::tosa_io {

/// A FlatBuffer, each part of which is verified as it is read.
class FlatBuffer {
 public:
  explicit FlatBuffer(std::string_view bytes);

  /// Bytes that lie after the buffer proper, as the weights of a file over 2 GB do.
  std::string_view range(uint64_t offset, uint64_t size);

 private:
  friend class FlatTable;

  /// Parts may be shared, by which a small file could describe a huge graph.
  void spend(size_t bytes);

  std::string_view bytes_;
  flatbuffers::Verifier verifier_;
  size_t allowance_;
};

/// One table. Fields are numbered from zero, and an absent one is empty or has its default.
class FlatTable {
 public:
  static FlatTable root(FlatBuffer& buffer);

  explicit operator bool() const { return table_ != nullptr; }

  template <class T>
  T scalar(int field, T absent = 0) const {
    if (!table_) return absent;
    verify(table_->VerifyField<T>(buffer_->verifier_, slot(field), sizeof(T)));
    return table_->GetField<T>(slot(field), absent);
  }
  bool flag(int field, bool absent = false) const {
    return scalar<uint8_t>(field, absent ? 1 : 0) != 0;
  }
  /// A string, or a vector of bytes.
  std::string_view bytes(int field) const;
  std::vector<int64_t> integers(int field) const;
  std::vector<std::string_view> strings(int field) const;
  FlatTable table(int field) const;
  std::vector<FlatTable> tables(int field) const;

 private:
  FlatTable(FlatBuffer& buffer, const flatbuffers::Table* table);

  static flatbuffers::voffset_t slot(int field) { return 4 + (2 * field); }
  static void verify(bool sound);
  template <class T>
  const T* pointer(int field) const;
  template <class T>
  const flatbuffers::Vector<T>* vector(int field) const;

  FlatBuffer* buffer_;
  const flatbuffers::Table* table_;
};

}  // namespace narrowcast::tosa_io

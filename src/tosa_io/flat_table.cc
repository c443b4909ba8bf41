#include "tosa_io/flat_table.h"

#include <flatbuffers/string.h>

#include "base/errors.h"

namespace narrowcast::tosa_io {
namespace {

using flatbuffers::Offset;
using flatbuffers::Table;

flatbuffers::Verifier verifier_of(std::string_view bytes) {
  return flatbuffers::Verifier(reinterpret_cast<const uint8_t*>(bytes.data()),
                               std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1),
                               {.max_tables = UINT32_MAX});
}

}  // namespace

FlatBuffer::FlatBuffer(std::string_view bytes)
    : bytes_(bytes), verifier_(verifier_of(bytes)), allowance_((16 * bytes.size()) + (1 << 20)) {}

std::string_view FlatBuffer::range(uint64_t offset, uint64_t size) {
  if (offset > bytes_.size() || size > bytes_.size() - offset) {
    fail("its {} bytes at offset {} lie outside the file, which is truncated", size, offset);
  }
  spend(size);
  return bytes_.substr(offset, size);
}

void FlatBuffer::spend(size_t bytes) {
  if (bytes > allowance_) fail("this TOSA file describes far more than it holds, so it is damaged");
  allowance_ -= bytes;
}

FlatTable::FlatTable(FlatBuffer& buffer, const Table* table) : buffer_(&buffer), table_(table) {
  if (table) verify(table->VerifyTableStart(buffer.verifier_) && buffer.verifier_.EndTable());
}

FlatTable FlatTable::root(FlatBuffer& buffer) {
  const size_t offset = buffer.verifier_.VerifyOffset(0);
  verify(offset != 0);
  return {buffer, reinterpret_cast<const Table*>(buffer.bytes_.data() + offset)};
}

void FlatTable::verify(bool sound) {
  if (!sound) fail("this TOSA file is truncated or damaged");
}

template <class T>
const T* FlatTable::pointer(int field) const {
  if (!table_) return nullptr;
  verify(table_->VerifyOffset(buffer_->verifier_, slot(field)));
  return table_->GetPointer<const T*>(slot(field));
}

template <class T>
const flatbuffers::Vector<T>* FlatTable::vector(int field) const {
  const auto* items = pointer<flatbuffers::Vector<T>>(field);
  verify(buffer_->verifier_.VerifyVector(items));
  buffer_->spend(flatbuffers::VectorLength(items) * sizeof(T));
  return items;
}

std::string_view FlatTable::bytes(int field) const {
  const auto* items = vector<char>(field);
  return items ? std::string_view(items->data(), items->size()) : std::string_view();
}

std::vector<int64_t> FlatTable::integers(int field) const {
  const auto* items = vector<int32_t>(field);
  return items ? std::vector<int64_t>(items->begin(), items->end()) : std::vector<int64_t>();
}

std::vector<std::string_view> FlatTable::strings(int field) const {
  const auto* items = vector<Offset<flatbuffers::String>>(field);
  verify(buffer_->verifier_.VerifyVectorOfStrings(items));
  std::vector<std::string_view> found(flatbuffers::VectorLength(items));
  for (size_t i = 0; i < found.size(); ++i) {
    found[i] = items->Get(i)->string_view();
    buffer_->spend(found[i].size());
  }
  return found;
}

FlatTable FlatTable::table(int field) const { return {*buffer_, pointer<Table>(field)}; }

std::vector<FlatTable> FlatTable::tables(int field) const {
  const auto* items = vector<Offset<Table>>(field);
  std::vector<FlatTable> found;
  found.reserve(flatbuffers::VectorLength(items));
  for (size_t i = 0; i < flatbuffers::VectorLength(items); ++i) {
    found.push_back({*buffer_, items->Get(i)});
  }
  return found;
}

}  // namespace narrowcast::tosa_io

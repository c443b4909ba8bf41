#include "search/spool.h"

#include <cerrno>
#include <system_error>

#include "base/errors.h"

namespace narrowcast::search {
namespace {

void check(bool succeeded) {
  if (!succeeded) {
    fail("cannot keep the reference results in a temporary file: {}",
         std::generic_category().message(errno));
  }
}

}  // namespace

Spool::Spool() : file_(std::tmpfile(), std::fclose) { check(file_ != nullptr); }

void Spool::push_back(const std::vector<Tensor>& tensors) {
  Entry& entry = entries_.emplace_back(size_);
  check(std::fseek(file_.get(), size_, SEEK_SET) == 0);
  for (const Tensor& tensor : tensors) {
    entry.types.emplace_back(tensor.dtype(), tensor.shape());
    const size_t bytes = tensor.bytes();
    check(std::fwrite(tensor.contiguous().data(), 1, bytes, file_.get()) == bytes);
    size_ += tensor.bytes();
  }
}

std::vector<Tensor> Spool::operator[](size_t index) const {
  check(std::fseek(file_.get(), entries_[index].offset, SEEK_SET) == 0);
  std::vector<Tensor> tensors;
  for (const auto& [dtype, shape] : entries_[index].types) {
    const Tensor& tensor = tensors.emplace_back(Tensor::empty(dtype, shape));
    const size_t bytes = tensor.bytes();
    check(std::fread(tensor.mutable_data(), 1, bytes, file_.get()) == bytes);
  }
  return tensors;
}

}  // namespace narrowcast::search

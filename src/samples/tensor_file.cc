#include "samples/tensor_file.h"

namespace narrowcast {

TensorFile::TensorFile() : file_(temporary_file()) {}

void TensorFile::push_back(std::span<const Tensor> tensors) {
  Entry& entry = entries_.emplace_back(bytes_);
  for (const Tensor& tensor : tensors) {
    entry.types.emplace_back(tensor.dtype(), tensor.shape());
    file_.append({tensor.contiguous().data<char>(), static_cast<size_t>(tensor.bytes())});
    bytes_ += tensor.bytes();
  }
}

std::vector<Tensor> TensorFile::operator[](size_t index) const {
  int64_t offset = entries_[index].offset;
  std::vector<Tensor> tensors;
  for (const auto& [dtype, shape] : entries_[index].types) {
    const Tensor& tensor = tensors.emplace_back(Tensor::empty(dtype, shape));
    file_.read(offset, {tensor.mutable_data(), static_cast<size_t>(tensor.bytes())});
    offset += tensor.bytes();
  }
  return tensors;
}

}  // namespace narrowcast

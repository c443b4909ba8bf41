#pragma once

#include "base/files.h"
#include "narrowcast/tensor.h"

// Large tensors that lie in files, and take memory only while they are being read.
namespace narrowcast {

/// Makes release_pages work on the tensors that `file.owner` keeps alive.
void allow_release(const MappedFile& file);

/// Gives back the memory that reading `tensor` took, if it is large and lies in a file. It can
/// still be read.
void release_pages(const Tensor& tensor);
/// The same for a whole file, which must be a real mapping unless it has no owner.
void release_file_pages(const MappedFile& file);

/// A copy of a row-major tensor, whose memory goes back to the system as soon as it is dropped,
/// which malloc does not promise. The pages of `tensor` are released along the way.
Tensor own_pages(const Tensor& tensor);

/// `tensor`, with its axes in the same order in memory, but in a temporary file. If it is smaller
/// than `least_bytes`, or the disk has no room, it stays where it is.
Tensor paged_out(const Tensor& tensor, int64_t least_bytes = 1 << 20);

}  // namespace narrowcast

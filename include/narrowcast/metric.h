#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "narrowcast/tensor.h"

namespace narrowcast {

/// A task's own measure of how wrong one sample's outputs are: zero or more, with zero for right.
/// A model's error is its mean over the samples. An empty one means the relative L2 error.
using Metric =
    std::function<double(std::span<const Tensor> got, std::span<const Tensor> reference)>;

/// "l2", "top1", "cosine", "kl" or "spectrum", as docs/budgets.md defines them.
Metric parse_metric(std::string_view name);

}  // namespace narrowcast

#pragma once

#include "runtime/cost_model.h"

// What other engines take for a job on this kind of processor, in fp32 multiply-adds.
namespace narrowcast::targets {

double cost_in_onnxruntime(const runtime::Job& job);
double cost_in_openvino(const runtime::Job& job);

}  // namespace narrowcast::targets

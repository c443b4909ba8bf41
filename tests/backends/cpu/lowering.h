#pragma once

#include "support.h"

namespace narrowcast::test {

/// A module whose inputs with names that start with 'w' have become random constants.
ir::Module with_weights(const std::string& graph, int opset = 21);

std::vector<Tensor> inputs_for(const ir::Module& module);

/// Checks which nodes fast mode runs, and that they compute what the reference does.
void expect_lowering(const std::string& graph, const std::string& operators,
                     double tolerance = 1e-4);

}  // namespace narrowcast::test

#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "ir/module.h"

namespace narrowcast::test {

/// A module from a graph in ONNX's textual syntax.
ir::Module parse(const std::string& graph, int opset = 21);

/// Passes if the two modules are equivalent, and otherwise shows both.
testing::AssertionResult same_graph(const ir::Module& got, const ir::Module& expected);

/// The operators of the main graph in order, such as "Cast Add".
std::string operators_of(const ir::Module& module);

/// The message of the Error that `work` throws.
std::string error_of(const std::function<void()>& work);

/// Uniform values from `low` to `high`, rounded to `dtype`. The same on every run of the tests.
Tensor random(DType dtype, const Shape& shape, double low = -1, double high = 1);

/// The largest absolute difference; infinite if the shapes differ or only one has a NaN.
double distance(const Tensor& got, const Tensor& expected);

/// Runs each test once for each instruction set that this processor has.
class EachInstructionSet : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;
};
std::vector<std::string> instruction_sets();

}  // namespace narrowcast::test

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define FOR_EACH_INSTRUCTION_SET(Suite)                                                         \
  class Suite : public narrowcast::test::EachInstructionSet {};                                 \
  INSTANTIATE_TEST_SUITE_P(All, Suite, testing::ValuesIn(narrowcast::test::instruction_sets()), \
                           [](const auto& test_info) { return test_info.param; })
// NOLINTEND(bugprone-macro-parentheses)

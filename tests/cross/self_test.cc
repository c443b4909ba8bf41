// `narrowcast kernels` without libonnx, and so without --graph, whose problems are ONNX text.
#include <hwy/targets.h>

#include "base/errors.h"
#include "narrowcast/kernel_check.h"
#include "onnx_io/onnx_io.h"
#include "support.h"

namespace narrowcast {

ir::Module onnx_io::parse_text(const std::string&) { fail("this build cannot read ONNX"); }

std::string onnx_io::to_text(const ir::Module&, int64_t) { fail("this build cannot write ONNX"); }

namespace {

// The emulator has all of Arm's instructions, but Highway 1.3 does not see its dot products.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it only stores a number.
const bool kUsesEveryTarget = (hwy::SetSupportedTargetsForTest(HWY_ALL_NEON), true);

FOR_EACH_INSTRUCTION_SET(SelfTest);

TEST_P(SelfTest, Passes) {
  for (const std::string driver : {"--reduction", "--matmul", "--conv", "--lstm"}) {
    const std::vector<KernelResult> results = check_kernels(std::vector{driver}).results;
    EXPECT_FALSE(results.empty());
    for (const KernelResult& result : results)
      EXPECT_FALSE(result.failed()) << result.arguments << ": " << result.reason;
  }
}

}  // namespace
}  // namespace narrowcast

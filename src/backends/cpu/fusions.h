#pragma once

#include "rewrite/rewriter.h"
#include "rewrite/widen.h"

// The CPU back end's passes, in the order in which they run. They see core operators in fp32, so
// one pattern finds an operator whether the user's model names it or spells it out.
namespace narrowcast::cpu {

/// TOSA's int8 products, RESCALE and CLAMP become FusedProduct and FusedRescale, a RescalePlan,
/// where no REQUIRE can fail. This pass and the next run before expansion.
void fuse_fixed_point(Module& module);

/// A group norm gets its moments from FusedMoments, and is not reshaped.
void fuse_group_norms(Module& module);

/// A product whose first operand was `declared` as bf16, before it was widened, gets kReadsBf16.
void mark_bf16_products(Module& module, std::span<const DType> declared);
/// The attribute of a MatMul or a Conv whose kernel may round that operand to bf16.
inline constexpr const char* kReadsBf16 = "reads_bf16";

/// Small constant powers become products and square roots.
void simplify_arithmetic(Module& module);

/// int8 activations become uint8, which is what the integer kernels multiply.
void make_codes_unsigned(Module& module);

/// A product whose input is rounded by rows becomes a FusedProduct that does the rounding, with any
/// transform before it. Other rounding to int16 is dropped, and its readers get kMayRound.
void fuse_row_rounding(Module& module, Rounding rounding);
/// The attribute of a MatMul or a Recurrence whose kernel may round its operands to int16.
inline constexpr const char* kMayRound = "may_round";

/// What only moves or selects elements does so to their uint8 codes, and a quantisation cancels
/// against its own inverse.
void move_codes(Module& module);

/// A ConvTranspose between codes whose windows do not overlap, as a U-Net has them, becomes an
/// integer convolution of single positions, whose codes are then moved to their places.
void upsample_codes(Module& module);

/// GELU, SiLU and HardSwish become FusedActivation, whose plan is a kernels::Unary. By id, values
/// had the `declared` types before they were widened, to which their constants may have been
/// rounded.
void fuse_activations(Module& module, std::span<const DType> declared);

/// LayerNorm and RMSNorm over the last axis become FusedNorm: a kernels::Normalization. Those that
/// run over a convolution's pixels get their mean and variance from FusedMoments, a
/// kernels::Moments, and leave the rest to a chain.
void fuse_normalizations(Module& module);

/// Two products with a softmax, scales and masks between become FusedAttention: an AttentionPlan.
void fuse_attention(Module& module);

/// A product with constant weights becomes FusedProduct, a ProductPlan, and takes in what follows.
void fuse_products(Module& module);

/// A Recurrence whose activations the kernel has becomes FusedRecurrence: a RecurrencePlan.
void fuse_recurrences(Module& module);

/// A table stays quantised, and only the rows that are read are dequantised.
void gather_codes(Module& module);

/// A reduction becomes FusedReduction, a ReductionPlan, and takes in the widening and the power
/// before it. A short sum of rows that are gathered from a table becomes FusedBags: a
/// kernels::Bags.
void fuse_reductions(Module& module);

/// Elementwise work from uint8 codes to uint8 codes becomes a FusedChain of one instruction. That
/// is a table for any function of one tensor, or the sum or the product of two.
void fuse_code_arithmetic(Module& module);

/// A rotary position embedding, as PyTorch's models spell it, becomes a FusedChain that is planned
/// as its kernel. Its rows are too short for the steps of a chain.
void fuse_rotary(Module& module);

/// What elementwise work is left becomes FusedChain: a kernels::Chain.
void fuse_chains(Module& module);

/// A FusedReduction takes in the FusedChain after it.
void fuse_post_ops(Module& module);

/// A convolution whose result is quantised by image finds each image's kernels::Extremes as it
/// writes them. They are its second result, and the second operand of the Quantize.
void fuse_extremes(Module& module);

/// A convolution with a large result, and the depthwise one or the MaxPool that reads it, run a
/// band of lines at a time, which stays in the cache. They become one FusedProduct, planned as its
/// kernel.
void fuse_bands(Module& module);

}  // namespace narrowcast::cpu

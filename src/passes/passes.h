#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>

#include "rewrite/dead_code.h"

// Passes that suit any back end and any file. None moves a point at which a value is narrowed.
namespace narrowcast::passes {

struct Pass {
  std::string_view name;
  std::function<void(ir::Module&)> run;
  /// In a module without this operator it has nothing to do, and is skipped.
  std::optional<ir::Op> needs;
};

/// Runs each pass, removes the dead code that it leaves, and verifies the result, so that a
/// broken module is blamed on the pass that broke it.
void run(ir::Module& module, std::initializer_list<Pass> pipeline);

using narrowcast::eliminate_dead_code;

/// Computes what is known before the model runs: nodes whose operands are constants, static
/// shapes, and Ifs with a constant condition. Identities and Casts that change nothing go too.
/// It leaves what would grow a constant, so narrow weights stay narrow.
void fold_constants(ir::Module& module);
void fold_constants_except(ir::Module& module, FunctionRef<bool(const ir::Node&)> pinned);

/// fold_constants_except, but a constant may grow to `bytes`, as a mask does.
void fold_constants_up_to(ir::Module& module, int64_t bytes,
                          FunctionRef<bool(const ir::Node&)> pinned);

/// fold_constants, but it also widens weights. For use once kernels have taken theirs.
void fold_constants_eagerly(ir::Module& module);

/// Folds a BatchNormalization, or a constant gain or shift for each channel, into the weights and
/// the bias of the Conv before it. Results change by the rounding of those. `pinned` nodes stay.
void fold_into_convs(ir::Module& module, FunctionRef<bool(const ir::Node&)> pinned);

/// Reads every way in which files spell quantisation, and leaves the internal Quantize and
/// Dequantize in its place: see ops/quantize.h. Fusions and analyses match only those. Each value
/// keeps its id, and the nodes that are no longer read stay until dead-code elimination.
void lift(ir::Module& module);

/// Merges equal small constants, and nodes that repeat another's work.
void merge_duplicates(ir::Module& module);

}  // namespace narrowcast::passes

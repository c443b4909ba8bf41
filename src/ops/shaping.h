#pragma once

#include <vector>

#include "ops/expansion.h"

// Shape arithmetic for expansions. A size is a vector of one element, as Term::size_along gives
// it. All of this is folded away where the sizes are known before the model runs.
namespace narrowcast::ops {

/// `x` in the shape that `sizes` make together. A zero among them is a size like any other.
Term with_sizes(Term x, const std::vector<Term>& sizes);

/// The only element of `x`.
inline Term as_scalar(Term x) { return with_sizes(x, {}); }

/// The sizes of axes `first` to `last` - 1, either of which may be counted from the end.
Term sizes_of(Term x, int64_t first = 0, int64_t last = INT64_MAX);

/// The product of a vector of sizes.
Term product_of(Term sizes);

/// `vector`, reshaped to broadcast along `axis` of `like`.
Term along(Term vector, int64_t axis, Term like);

/// With the last two axes swapped. A vector stays as it is, if its rank is known.
Term transposed_matrices(Term x);

/// The scalar `value`, in the shape of `like`.
Term filled_like(Term like, Term value);

}  // namespace narrowcast::ops

// Diagonals and triangles. A matrix is the last two axes, and the others are a batch.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// A square matrix with the last axis of x on its diagonal, and zeros elsewhere.
Variable diag(const Input& x);
/// The main diagonal, as the last axis. It is as long as the matrix's shorter side.
Variable diagonal(const Input& x);
/// x with `values`, which broadcast to its diagonal, in place of that.
Variable set_diagonal(const Input& x, const Input& values);
/// The sum of each matrix's diagonal.
Variable trace(const Input& x);

/// Zeros below, or above, the diagonal that lies `offset` above the main one.
Variable triu(const Input& x, std::int64_t offset = 0);
Variable tril(const Input& x, std::int64_t offset = 0);
/// Keeps this many diagonals below and above the main one. A negative count keeps them all.
Variable band_part(const Input& x, std::int64_t below, std::int64_t above);

/// The cross product along a last axis of size 3.
Variable cross(const Input& a, const Input& b);

}  // namespace gradgraph

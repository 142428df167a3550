"""Linear algebra on the last two axes. Earlier axes are a batch.

16-bit floats are computed in float32. A matrix of finite numbers for which there is no answer is an
error, in compiled code too.

Common arguments:
    x: A matrix, or a batch of them.
    a: A square matrix, or a batch of them.
    b: The right-hand sides, as the columns of matrices. With one axis less than `a`, or with only
        one, they are vectors.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from keraslite import arguments
from keraslite.backend import checks
from keraslite.backend.contract import DType, shapes
from keraslite.backend.contract.sizes import estimate, fits
from keraslite.backend.tensor import Tensor, as_float, as_tensor, promote
from keraslite.hints import Tensors
from keraslite.ops import factorizations, reductions
from keraslite.ops.elementwise import equal, widened
from keraslite.ops.factorizations import transposed
from keraslite.ops.fusing import fused
from keraslite.ops.reductions import norm
from keraslite.ops.shaping import broadcast_to, concatenate, expand_dims, squeeze
from keraslite.ops.transforms import cond, stop_gradient
from keraslite.symbolic import operation

__all__ = [
    "cholesky",
    "det",
    "eigh",
    "inv",
    "lstsq",
    "norm",
    "qr",
    "solve",
    "solve_triangular",
    "svd",
]


def _matrices(name: str, x: Any, square: bool) -> tuple[Tensor, DType]:
    """`x` in at least float32, and the dtype of the result."""
    tensor = as_float(x)
    if tensor.ndim < 2 or (square and not fits(*tensor.shape[-2:])):
        kind = "square matrices" if square else "matrices"
        raise ValueError(f"{name} takes {kind}, on the last two axes; received {tensor.shape}.")
    return widened(tensor), tensor.dtype


def _symmetric(x: Tensor) -> Tensor:
    halves: Tensor = x / 2 + transposed(x) / 2
    return halves


def _is_finite(x: Tensor, axes: Any) -> Tensor:
    """Only a finite number times 0 is 0. A sum is faster than `all`."""
    return equal(reductions.sum(x * 0, axes), 0)


def _require_answer(result: Tensor, operands: list[Tensor], message: str) -> None:
    """Fail if finite operands gave a result that is not. Their own NaN only passes through."""
    result, *operands = map(stop_gradient, (result, *operands))
    # Elimination ends in the first row or in the last, and carries a failure along to there.
    result = concatenate([result[..., :1, :], result[..., -1:, :]], -2)

    def has_answers() -> Tensor:
        # One matrix may serve a whole batch of right-hand sides, so the flags must broadcast.
        is_excused = functools.reduce(operator.or_, (~_is_finite(x, (-2, -1)) for x in operands))
        return reductions.all(_is_finite(result, (-2, -1)) | is_excused)

    # The operands need a pass only in the rare case.
    passed = cond(_is_finite(result, None), lambda: as_tensor(True), has_answers)
    checks.require(passed, lambda: ValueError(message))


@operation
@fused
def cholesky(x: Any, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ L.T == x`.

    Args:
        x: A positive definite matrix, or a batch of them. Its symmetric part is used.
        upper: Whether to return the transpose of L.
    """
    x, dtype = _matrices("cholesky", x, square=True)
    lower = factorizations.cholesky(_symmetric(x))
    _require_answer(lower, [x], "cholesky received a matrix that is not positive definite.")
    return as_tensor(transposed(lower) if upper else lower, dtype)


@operation
def det(x: Any) -> Tensor:
    """The determinant of each square matrix."""
    x, dtype = _matrices("det", x, square=True)
    return as_tensor(factorizations.det(x), dtype)


@operation
@fused
def eigh(x: Any) -> tuple[Tensor, Tensor]:
    """The eigenvalues in ascending order, and a matrix whose columns are their unit eigenvectors.

    Args:
        x: A square matrix, or a batch of them. Its symmetric part is used.
    """
    x, dtype = _matrices("eigh", x, square=True)
    values, vectors = factorizations.eigh(_symmetric(x))
    return as_tensor(values, dtype), as_tensor(vectors, dtype)


@operation
@fused
def inv(x: Any) -> Tensor:
    """The inverse of each square matrix."""
    x, dtype = _matrices("inv", x, square=True)
    inverse = factorizations.inverse(x)
    _require_answer(inverse, [x], "inv received a singular matrix. See linalg.lstsq.")
    return as_tensor(inverse, dtype)


def _solved(
    name: str, solver: Callable[[Tensor, Tensor], Tensor], a: Any, b: Any, square: bool = True
) -> Tensor:
    """What `solver` finds, for right-hand sides of any of the forms that users may give."""
    a, b = promote(a, b, at_least=2)
    matrix, dtype = _matrices(name, a, square)
    are_vectors = b.ndim in (1, a.ndim - 1)
    sides = widened(expand_dims(b, -1) if are_vectors else b)
    if sides.ndim < 2 or not fits(sides.shape[-2], a.shape[-2]):
        raise ValueError(f"In {name}, `b` of shape {b.shape} does not fit `a` of shape {a.shape}.")
    batch = shapes.broadcast(a.shape[:-2], sides.shape[:-2])
    result = solver(*(broadcast_to(x, batch + x.shape[-2:]) for x in (matrix, sides)))
    if square:
        _require_answer(
            result,
            [matrix, sides],
            f"{name} received a singular `a`, or overflowed. See linalg.lstsq.",
        )
    return as_tensor(squeeze(result, -1) if are_vectors else result, dtype)


@operation
@fused
def solve(a: Any, b: Any) -> Tensor:
    """The x with `a @ x == b`.

    >>> solve([[2.0, 0.0], [0.0, 4.0]], [1.0, 1.0]).tolist()
    [0.5, 0.25]
    """
    return _solved("solve", factorizations.solve, a, b)


@operation
@fused
def solve_triangular(a: Any, b: Any, lower: bool = False) -> Tensor:
    """The x with `a @ x == b`, where only one triangle of `a` is read.

    Args:
        lower: Whether that is the lower triangle. Either one includes the diagonal.
    """
    return _solved(
        "solve_triangular", lambda a, b: factorizations.solve_triangular(a, b, bool(lower)), a, b
    )


@operation
@fused
def lstsq(a: Any, b: Any, rcond: float | None = None) -> Tensor:
    """The x for which `a @ x` is nearest to `b`. Of several, it is the shortest.

    Args:
        a: A matrix of any shape and rank, or a batch of them.
        rcond: Singular values below this share of the largest count as 0. By default it is the
            dtype's precision times the longer side of `a`, and if negative, that precision itself.
    """

    def solver(a: Tensor, b: Tensor) -> Tensor:
        precision = float(np.finfo(a.dtype).eps)
        cutoff = precision * max(map(estimate, a.shape[-2:])) if rcond is None else rcond
        return factorizations.lstsq(a, b, precision if cutoff < 0 else cutoff)

    return _solved("lstsq", solver, a, b, square=False)


@operation
@fused
def qr(x: Any, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Q with orthonormal columns, and upper triangular R, whose product is `x`.

    Args:
        mode: With "reduced", Q has `min(rows, columns)` columns. With "complete", it is square.
    """
    full = arguments.one_of("mode", mode, ("reduced", "complete")) == "complete"
    x, dtype = _matrices("qr", x, square=False)
    q, r = factorizations.qr(x, full)
    return as_tensor(q, dtype), as_tensor(r, dtype)


@operation
@fused
def svd(x: Any, full_matrices: bool = True, compute_uv: bool = True) -> Tensors:
    """The singular value decomposition (U, S, Vh), with S in descending order.

    Args:
        full_matrices: Whether U and Vh are square. Otherwise each has `min(rows, columns)` vectors.
        compute_uv: If false, the result is S alone.
    """
    x, dtype = _matrices("svd", x, square=False)
    if not compute_uv:
        return as_tensor(factorizations.singular_values(x), dtype)
    return tuple(as_tensor(y, dtype) for y in factorizations.svd(x, bool(full_matrices)))

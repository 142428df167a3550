"""The routines for matrices, with their gradients.

Operands are float32 or float64, with equal batch axes. `linalg` has checked them.
"""

import itertools
import math
from typing import Any

from keraslite.backend.contract.shapes import FACTORS
from keraslite.backend.contract.sizes import identical
from keraslite.backend.tensor import Tensor, primitive
from keraslite.ops import reductions
from keraslite.ops.combining import cross
from keraslite.ops.creation import eye, tril, triu
from keraslite.ops.elementwise import divide_no_nan, where
from keraslite.ops.routines import routine, with_rule
from keraslite.ops.shaping import broadcast_to, concatenate, flip, narrow, reshape, roll, swapaxes
from keraslite.ops.transforms import cond


def transposed(x: Tensor) -> Tensor:
    return swapaxes(x, -1, -2)


def identity_like(x: Tensor) -> Tensor:
    """The identity matrix that has as many columns as `x`."""
    return eye(x.shape[-1], dtype=x.dtype)


def _factors(kind: str, rule: Any, x: Tensor, **params: bool) -> list[Tensor]:
    """A factorization, for which `rule(x, factors, their gradients)` gives the gradient."""

    def factorize(x: Tensor) -> list[Tensor]:
        # A routine has one result, in which the factors are joined.
        joined = primitive("routine", x, kind=kind, **params)
        shapes = FACTORS[kind](*x.shape[-2:], **params)
        ends = itertools.pairwise([0, *itertools.accumulate(map(math.prod, shapes))])
        return [
            reshape(narrow(joined, joined.ndim - 1, *span), (*x.shape[:-2], *shape))
            for span, shape in zip(ends, shapes, strict=True)
        ]

    return with_rule(
        factorize, lambda gradients, x: rule(x, _factors(kind, rule, x, **params), gradients), x
    )


def solve(a: Tensor, b: Tensor, transpose: bool = False) -> Tensor:
    """The x with `a @ x == b`. With `transpose`, the transpose of `a` takes its place."""

    def rule(gradient: Tensor, a: Tensor, b: Tensor, transpose: bool) -> Any:
        back = solve(a, gradient, not transpose)

        def of_matrix() -> Any:
            x = solve(a, b, transpose)
            return -x @ transposed(back) if transpose else -back @ transposed(x)

        return of_matrix, back

    return routine("solve", rule, a, b, transpose=transpose)


def solve_triangular(a: Tensor, b: Tensor, lower: bool) -> Tensor:
    def rule(gradient: Tensor, a: Tensor, b: Tensor, lower: bool) -> Any:
        back = solve_triangular(transposed(a), gradient, not lower)
        triangle = tril if lower else triu
        return lambda: triangle(-back @ transposed(solve_triangular(a, b, lower))), back

    return routine("solve_triangular", rule, a, b, lower=lower)


def inverse(x: Tensor) -> Tensor:
    return solve(x, broadcast_to(identity_like(x), x.shape))


def cholesky(x: Tensor) -> Tensor:
    """The lower factor of a symmetric matrix. The gradient holds for symmetric changes."""

    def rule(gradient: Tensor, x: Tensor) -> Tensor:
        upper = transposed(cholesky(x))
        inner = tril(upper @ tril(gradient)) / (1 + identity_like(x))
        return solve_triangular(upper, transposed(solve_triangular(upper, inner, False)), False)

    return routine("cholesky", rule, x)


def det(x: Tensor) -> Tensor:
    def rule(gradient: Tensor, x: Tensor) -> Any:
        return gradient[..., None, None] * _cofactors(x)

    return routine("det", rule, x)


def _cofactors(x: Tensor) -> Any:
    # A backend may find small determinants by a formula. That does not round as the inverse does,
    # so near a singular matrix the product of the two would be wrong.
    if identical(x.shape[-1], 2):
        return flip(x, (-2, -1)) * (2 * identity_like(x) - 1)
    if identical(x.shape[-1], 3):
        return cross(roll(x, -1, -2), roll(x, 1, -2))
    volume = det(x)[..., None, None]
    return cond(
        reductions.all(volume != 0),
        lambda: volume * transposed(inverse(x)),
        lambda: _singular_cofactors(x),
    )


def _singular_cofactors(x: Tensor) -> Any:
    """The gradient of the determinant, without the inverse that a singular matrix lacks."""
    u, values, vh = svd(x, full=False)
    others = reductions.prod(where(identity_like(x), 1, values[..., None, :]), -1)
    return (u * (others * (det(u) * det(vh))[..., None])[..., None, :]) @ vh


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """x[i, j] / (values[j] - values[i]). The vectors of equal values are taken not to mix."""
    return divide_no_nan(x, values[..., None, :] - values[..., None])


def _eigh_rule(x: Tensor, factors: list[Tensor], gradients: list[Tensor]) -> Any:
    (values, vectors), (of_values, of_vectors) = factors, gradients
    inner = _over_gaps(transposed(vectors) @ of_vectors, values)
    return vectors @ (inner + identity_like(x) * of_values[..., None]) @ transposed(vectors)


def eigh(x: Tensor) -> list[Tensor]:
    """The eigenvalues and eigenvectors of a symmetric matrix."""
    return _factors("eigh", _eigh_rule, x)


def _leading(basis: Tensor, gradient: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The first `count` columns of an orthogonal basis, and the gradient that acts on them.

    Any further columns only complete the basis, and move just enough to stay orthogonal.
    """
    kept, spare = basis[..., :count], basis[..., count:]
    return kept, gradient[..., :count] - spare @ (transposed(gradient[..., count:]) @ kept)


def _qr_rule(x: Tensor, factors: list[Tensor], gradients: list[Tensor]) -> Any:
    rank = min(x.shape[-2:])
    q, of_q = _leading(factors[0], gradients[0], rank)
    r, of_r = factors[1][..., :rank, :rank], triu(gradients[1][..., :rank, :])
    # The further columns of a wide matrix play no part in Q, and are only multiplied by it.
    of_q += x[..., rank:] @ transposed(of_r[..., rank:])
    inner = r @ transposed(of_r[..., :rank]) - transposed(of_q) @ q
    inner = tril(inner) + transposed(tril(inner, -1))
    of_square = transposed(solve_triangular(r, transposed(of_q + q @ inner), False))
    return concatenate([of_square, q @ of_r[..., rank:]], -1)


def qr(x: Tensor, full: bool) -> list[Tensor]:
    return _factors("qr", _qr_rule, x, full=full)


def _svd_rule(x: Tensor, factors: list[Tensor], gradients: list[Tensor]) -> Any:
    values, rank = factors[1], min(x.shape[-2:])
    u, of_u = _leading(factors[0], gradients[0], rank)
    v, of_v = _leading(transposed(factors[2]), transposed(gradients[2]), rank)
    row, left, right = values[..., None, :], transposed(u) @ of_u, transposed(v) @ of_v
    turns = (left - transposed(left)) * row + values[..., None] * (right - transposed(right))
    # Not the gaps of the squares, which a fused multiply-add leaves above zero for equal values.
    inner = divide_no_nan(_over_gaps(turns, values), row + values[..., None])
    inner += identity_like(u) * gradients[1][..., None]
    gradient = u @ inner
    # The vectors of the longer side can also leave the space that they span.
    if x.shape[-2] > rank:
        gradient += divide_no_nan(of_u - u @ left, row)
    gradient = gradient @ transposed(v)
    if x.shape[-1] > rank:
        gradient += u @ transposed(divide_no_nan(of_v - v @ right, row))
    return gradient


def _without_infinities(x: Tensor) -> Any:
    """NaN takes their place, since LAPACK's SVD may never return from one."""
    return x + x * 0


def svd(x: Tensor, full: bool) -> list[Tensor]:
    return _factors("svd", _svd_rule, _without_infinities(x), full=full)


def singular_values(x: Tensor) -> Tensor:
    def rule(gradient: Tensor, x: Tensor) -> Any:
        u, _, vh = svd(x, full=False)
        return (u * gradient[..., None, :]) @ vh

    return routine("singular_values", rule, _without_infinities(x))


def lstsq(a: Tensor, b: Tensor, cutoff: float, flipped: bool = False) -> Tensor:
    """The pseudo-inverse of `a`, or if `flipped` of its transpose, times `b`.

    Unlike the SVD's own gradient, this one allows equal singular values. All its terms factorize
    `a` itself, which compiled code then does once.
    """

    def forward(a: Tensor, b: Tensor) -> Any:
        u, values, vh = svd(a, full=False)
        u, vh = (transposed(vh), transposed(u)) if flipped else (u, vh)
        kept = where(values >= cutoff * values[..., :1], values, 0)
        return transposed(vh) @ divide_no_nan(transposed(transposed(b) @ u), kept[..., None])

    def rule(gradient: Tensor, a: Tensor, b: Tensor) -> Any:
        back = lstsq(a, gradient, cutoff, not flipped)

        def of_a() -> Any:
            matrix, x = transposed(a) if flipped else a, lstsq(a, b, cutoff, flipped)
            # Three products, as one: for the residual, for the null space, and for `x` itself.
            left = [b - matrix @ x, lstsq(a, x, cutoff, not flipped), -back]
            right = [lstsq(a, back, cutoff, flipped), gradient - transposed(matrix) @ back, x]
            total = concatenate(left, -1) @ transposed(concatenate(right, -1))
            return transposed(total) if flipped else total

        return of_a, back

    solution: Tensor = with_rule(forward, rule, a, b)
    return solution

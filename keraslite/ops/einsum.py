"""Einstein summation, composed from transposes, reshapes, sums and matrix products."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from keraslite import arguments
from keraslite.backend.contract.sizes import broadcast_size, estimate, fits, identical
from keraslite.backend.tensor import Tensor, as_tensor, promote
from keraslite.ops import reductions
from keraslite.ops.products import matmul
from keraslite.ops.shaping import reshape, transpose
from keraslite.symbolic import operation

# A letter for each axis. The axes that `...` stands for get characters from this one on.
_FIRST_ELIDED = 0x100
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class Labelled(NamedTuple):
    """A tensor with one letter for each axis."""

    tensor: Tensor
    labels: str

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))

    def grouped(self, *groups: str) -> Tensor:
        """The tensor with one axis for each group of letters. A letter that it lacks has size 1."""
        order = [self.labels.index(label) for label in "".join(groups) if label in self.labels]
        sizes = self.sizes
        shape = [math.prod(sizes.get(label, 1) for label in group) for group in groups]
        return reshape(transpose(self.tensor, order), shape)


def parse(equation: str, ranks: Sequence[int | None]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with `...` spelled out.

    A rank of None is that of the operand's own letters.
    """
    left, arrow, result = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if not all(_TERM.fullmatch(term) for term in (*terms, result)):
        raise ValueError(f"Cannot read {equation!r}: write letters and '...', as in 'ab,bc->ac'.")
    if len(terms) != len(ranks):
        raise ValueError(f"{equation!r} has {len(terms)} operand(s), but {len(ranks)} were given.")
    spares = []
    for term, rank in zip(terms, ranks, strict=True):
        spares.append(0 if rank is None else rank - len(term.replace("...", "")))
        if spares[-1] < 0 or (spares[-1] and "..." not in term):
            raise ValueError(f"In {equation!r}, {term!r} does not fit a tensor with {rank} axes.")
    elided = "".join(chr(_FIRST_ELIDED + index) for index in range(max(spares)))
    terms = [
        term.replace("...", elided[len(elided) - spare :])
        for term, spare in zip(terms, spares, strict=True)
    ]
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    result = result.replace("...", elided)
    if len(set(result)) != len(result) or not set(result) <= set("".join(terms)):
        raise ValueError(f"In {equation!r}, the result needs distinct letters of the operands.")
    return terms, result


@operation
def einsum(subscripts: str, *operands: Any, **kwargs: Any) -> Tensor:
    """Sum products over the letters that the result lacks, by NumPy's rules.

    The order of the products is always chosen for speed, whatever `optimize` says.

    Args:
        subscripts: A letter for each axis of each operand, as in "bij,bjk->bik". Letters that the
            result lacks are summed over, and `...` stands for the remaining axes.
        *operands: A tensor for each term before the arrow.
        **kwargs: Only NumPy's `optimize`, which has no effect here.

    >>> einsum("bij,bjk->bik", ops.ones((2, 3, 4)), ops.ones((2, 4, 5))).shape
    (2, 3, 5)
    """
    kwargs.pop("optimize", None)
    arguments.refuse("einsum", **kwargs)
    terms, result = parse(subscripts, [as_tensor(operand).ndim for operand in operands])
    tensors = promote(*operands)
    sizes = _sizes(subscripts, tensors, terms)
    factors = [_distinct(Labelled(*pair), sizes) for pair in zip(tensors, terms, strict=True)]
    while len(factors) > 1:
        factors = _contract_cheapest(factors, result, sizes)
    return as_tensor(_summed(factors[0], result).grouped(*result), tensors[0].dtype)


def _sizes(equation: str, tensors: list[Tensor], terms: list[str]) -> dict[str, int]:
    """The size of each letter. Between operands, a size of 1 broadcasts."""
    sizes: dict[str, int] = {}
    for tensor, term in zip(tensors, terms, strict=True):
        for label, size in zip(term, tensor.shape, strict=True):
            common = broadcast_size(sizes.get(label, 1), size)
            if common is None or not fits(size, tensor.shape[term.index(label)]):
                shapes = ", ".join(str(x.shape) for x in tensors)
                name = "..." if ord(label) >= _FIRST_ELIDED else label
                raise ValueError(f"In {equation!r}, shapes {shapes} disagree on {name!r}.")
            sizes[label] = common
    return sizes


def _among(labels: str, others: Collection[str]) -> str:
    return "".join(label for label in labels if label in others)


def _except(labels: str, others: Collection[str]) -> str:
    return "".join(label for label in labels if label not in others)


def _distinct(x: Labelled, sizes: dict[str, int]) -> Labelled:
    """`x` with the diagonal of each repeated letter, and without the axes that broadcast."""
    while repeated := next((label for label in x.labels if x.labels.count(label) > 1), None):
        pair = [x.labels.index(repeated), x.labels.rindex(repeated)]
        others = [axis for axis in range(len(x.labels)) if axis not in pair]
        square = transpose(x.tensor, others + pair)
        side = square.shape[-1]
        diagonal = reshape(square, (*square.shape[:-2], side * side))[..., :: side + 1]
        x = Labelled(diagonal, "".join(x.labels[axis] for axis in others) + repeated)
    own = {
        label: size
        for label, size in x.sizes.items()
        if identical(sizes[label], 1) or not identical(size, 1)
    }
    return Labelled(reshape(x.tensor, list(own.values())), "".join(own))


def _summed(x: Labelled, kept: Collection[str]) -> Labelled:
    axes = [axis for axis, label in enumerate(x.labels) if label not in kept]
    return Labelled(reductions.sum(x.tensor, axes), _among(x.labels, kept)) if axes else x


def _contract_cheapest(
    factors: list[Labelled], result: str, sizes: dict[str, int]
) -> list[Labelled]:
    """The factors, with the two whose product is smallest replaced by it."""
    options = []
    for first, second in itertools.combinations(range(len(factors)), 2):
        rest = [x for index, x in enumerate(factors) if index not in (first, second)]
        needed = result + "".join(x.labels for x in rest)
        kept = set(_among(factors[first].labels + factors[second].labels, needed))
        options.append(
            (math.prod(estimate(sizes[label]) for label in kept), first, second, rest, needed)
        )
    _, first, second, rest, needed = min(options)
    return [*rest, _contract(factors[first], factors[second], needed)]


def _contract(a: Labelled, b: Labelled, needed: str) -> Labelled:
    """The product of two factors, summed over the letters that are not `needed`."""
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    shared = _among(a.labels, b.labels)
    batch, inner = _among(shared, needed), _except(shared, needed)
    rows, columns = _except(a.labels, shared), _except(b.labels, shared)
    if rows and columns and needed.index(columns[-1]) < needed.index(rows[-1]):
        a, b, rows, columns = b, a, columns, rows  # That saves transposing the result.
    if not inner:
        labels = _among("".join(dict.fromkeys(needed)), a.labels + b.labels)
        return Labelled(a.grouped(*labels) * b.grouped(*labels), labels)
    product = matmul(a.grouped(*batch, rows, inner), b.grouped(*batch, inner, columns))
    labels, sizes = batch + rows + columns, a.sizes | b.sizes
    return Labelled(reshape(product, [sizes[label] for label in labels]), labels)

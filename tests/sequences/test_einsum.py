import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keraslite
from keraslite import ops
from tests.layer_table import floats
from tests.support import examples


@st.composite
def problems(draw):
    """Any equation: diagonals, `...`, axes that broadcast, several operands, implicit results."""
    sizes = {label: draw(st.integers(1, 3)) for label in "abcD"}
    elided = draw(st.lists(st.integers(1, 3), max_size=2))
    terms, operands = [], []
    for seed in range(draw(st.integers(1, 4))):
        term = draw(st.text(list(sizes), max_size=3))
        own = {label: draw(st.sampled_from([size, size, 1])) for label, size in sizes.items()}
        shape = [own[label] for label in term]
        if draw(st.booleans()):
            at, skipped = draw(st.integers(0, len(term))), draw(st.integers(0, 2))
            term, shape[at:at] = f"{term[:at]}...{term[at:]}", elided[skipped:]
        terms.append(term)
        operands.append(floats(*shape, seed=seed).astype("float64"))
    equation = ", ".join(terms)
    if draw(st.booleans()):
        kept = [label for label in sizes if label in equation and draw(st.booleans())]
        equation += "->" + "".join(draw(st.permutations([*kept, "..."])))
    return equation, operands


@examples(150)
@given(problems())
def test_einsum_equals_numpys(problem):
    equation, operands = problem
    result = ops.einsum(equation, *(ops.array(x, "float64") for x in operands))
    np.testing.assert_allclose(result, np.einsum(equation, *operands), atol=1e-12, strict=True)


def test_gradient_through_a_diagonal_and_a_product(backend):
    a, b = floats(3, 3), floats(3, 4)
    slope = keraslite.jit(ops.grad(lambda a, b: ops.einsum("ii,ij->j", a, b)))(a, b)
    np.testing.assert_allclose(slope, np.diag(b.sum(1)), rtol=1e-5)


def test_integers_and_symbolic_tensors():
    assert ops.einsum("i,i", [1, 2], [3, 4]).item() == 11
    x = keraslite.Input((None, 4))
    assert ops.einsum("bif,bjf->bij", x, x).shape == (None, None, None)


def test_a_chain_never_forms_a_large_product():
    # From left to right, the first product would take 4 terabytes.
    v = np.ones(10**6, "float32")
    assert ops.einsum("i,j,j,i->", v, v, v, v).item() == pytest.approx(1e12)


@pytest.mark.parametrize(
    ("equation", "shapes", "message"),
    [
        ("ab,bc->ac", [(2, 3), (4, 5)], r"\(2, 3\), \(4, 5\) disagree on 'b'"),
        ("aa", [(1, 3)], "disagree on 'a'"),
        ("...,...", [(2,), (3,)], r"disagree on '\.\.\.'"),
        ("ab,bc->ac", [(2, 3)], "2 operand"),
        ("abc->a", [(2, 3)], "2 axes"),
        ("a->a", [(2, 3)], "2 axes"),
        ("ab->ac", [(2, 3)], "distinct letters"),
        ("ab->aa", [(2, 3)], "distinct letters"),
        ("a..b->a", [(2, 3)], "Cannot read"),
    ],
)
def test_bad_equations(equation, shapes, message):
    with pytest.raises(ValueError, match=message):
        ops.einsum(equation, *map(ops.ones, shapes))

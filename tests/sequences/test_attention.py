import numpy as np
import pytest
from numpy.testing import assert_allclose

from keraslite import layers
from tests.layer_table import floats

X, MEMORY = floats(2, 3, 4), floats(2, 5, 4)


def heads(**arguments):
    return layers.MultiHeadAttention(2, 3, **arguments)


def test_masks_over_several_axes():
    grid, valid = floats(2, 3, 4, 5), floats(2, 3, 4) > 0
    _, scores = heads()(grid, grid, value_mask=valid, return_attention_scores=True)
    assert scores.shape == (2, 2, 3, 4, 3, 4)
    assert ((scores.numpy() > 0) == valid[:, None, None, None]).all()
    assert_allclose(scores.numpy().sum((-2, -1)), 1, rtol=1e-5)


def test_explicit_query_mask_and_a_mask_without_batch_axis():
    allowed, queries = np.tri(3, 5, 1, bool), np.array([[1, 1, 0], [1, 0, 1]], bool)
    _, scores = heads(value_dim=1)(
        X, MEMORY, query_mask=queries, attention_mask=allowed, return_attention_scores=True
    )
    assert ((scores.numpy() > 0) == (allowed & queries[:, None, :, None])).all()


def test_projections_start_different_with_the_variance_of_their_fans():
    layer = layers.MultiHeadAttention(8, 16)
    layer.build((1, 1, 64), (1, 1, 64))
    query, key = layer.query_dense.kernel.numpy(), layer.key_dense.kernel.numpy()
    assert not np.allclose(query, key)
    assert query.var() == pytest.approx(2 / (64 + 8 * 16), rel=0.05)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.MultiHeadAttention(0, 3), "num_heads"),
        (lambda: heads(dropout=2), "dropout"),
        (lambda: heads()(X, MEMORY, X), "may differ only"),
        (lambda: heads()(X[0], X[0]), "at least 3"),
        (lambda: heads(attention_axes=-1)(X, X), "feature axis"),
        (lambda: heads()(X, MEMORY, attention_mask=np.ones((2, 5, 3))), "does not fit"),
        (lambda: heads()(X[None], X[None], use_causal_mask=True), "single attention axis"),
        (lambda: layers.Attention(score_mode="cosine"), "score_mode"),
        (lambda: layers.Attention()(X), r"\[query, value\]"),
        (lambda: layers.AdditiveAttention()(X), r"\[query, value\]"),
        (lambda: layers.AdditiveAttention()([X, MEMORY[..., :1]]), "features"),
        (lambda: layers.EinsumDense("ab,bc->ac", 2)(X), "3 axes"),
        (lambda: layers.EinsumDense("abc,cd->abd", (4, 2))(X), "output_shape"),
        (lambda: layers.EinsumDense("abc,cd->abd", 2)(X), "output_shape"),
        (lambda: layers.EinsumDense("abc,cd->abd", (3, None))(X), "size of 'd'"),
        (lambda: layers.EinsumDense("abc,cd->abd", (3, 2), bias_axes="c")(X), "bias_axes"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()

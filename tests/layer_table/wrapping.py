"""Convolutional LSTMs, grouped attention, and the layers around another layer."""

from hypothesis import strategies as st

from tests.layer_table import FORMATS, Case, floats, layer
from tests.layer_table.sequences import flags, loop_options, masks, maybe, sizes


@st.composite
def conv_lstm(draw, rank):
    arguments = {
        "filters": 2,
        "kernel_size": draw(st.tuples(*[st.integers(1, 2)] * rank)),
        "padding": draw(st.sampled_from(["valid", "same"])),
        "data_format": draw(FORMATS),
        draw(st.sampled_from(["strides", "dilation_rate"])): draw(st.integers(1, 2)),
        "activation": draw(st.sampled_from(["tanh", "softsign"])),
        "use_bias": not draw(flags),
        "unit_forget_bias": draw(flags),
        **draw(loop_options("go_backwards")),
    }
    is_last = arguments["data_format"] == "channels_last"
    step = (*[4] * rank, 3) if is_last else (3, *[4] * rank)
    # Keras lines a mask up with the wrong axes of these states, so masks have a test of their own.
    return Case(layer(f"ConvLSTM{rank}D", **arguments), floats(2, 3, *step))


@st.composite
def grouped_attention(draw):
    shared, (queries, keys) = draw(st.integers(1, 2)), draw(st.tuples(*[st.integers(2, 4)] * 2))
    arguments = {
        "head_dim": draw(sizes) + 1,
        "num_query_heads": shared * draw(sizes),
        "num_key_value_heads": shared,
        "use_bias": not draw(flags),
        "use_gate": draw(flags),
        "dropout": draw(st.sampled_from([0.5, 0.0])),
        "sliding_window": draw(st.sampled_from([None, 2])),
    }
    call = {"value": floats(2, keys, 3), "use_causal_mask": draw(flags)}
    call["return_attention_scores"] = draw(flags)
    if draw(flags):
        call["key"] = floats(2, keys, 4)
    if draw(flags):
        call["attention_mask"] = draw(masks(2, queries, keys))

    def make(library):
        made = library.layers.GroupQueryAttention(**arguments)
        if library.__name__ == "keras":
            # Its softmax would leave the attention mask on the scores, as if it marked padding.
            softmax = made._masked_softmax
            made._masked_softmax = lambda *args, **kwargs: softmax(*args, **kwargs) + 0
        return made

    return Case(make, floats(2, queries, 3), call, draw(maybe(masks(2, queries))))


@st.composite
def spectral(draw):
    inner = draw(
        st.sampled_from([layer("Dense", units=3), layer("Conv1D", filters=3, kernel_size=2)])
    )
    iterations, call = draw(sizes), {"training": not draw(flags)}
    return Case(
        lambda library: library.layers.SpectralNormalization(inner(library), iterations),
        floats(2, 4, 2),
        call,
    )


ROWS = {
    **{f"ConvLSTM{rank}D": conv_lstm(rank) for rank in (1, 2, 3)},
    "GroupedQueryAttention": grouped_attention(),
    "SpectralNormalization": spectral(),
}

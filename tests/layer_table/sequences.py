import numpy as np
from hypothesis import strategies as st

from tests.layer_table import Case, floats, layer

sizes = st.integers(1, 3)
flags = st.booleans()
STATES = {"SimpleRNN": 1, "GRU": 1, "LSTM": 2}


def masks(*shape):
    """Any pattern: holes, leading padding and empty rows too."""
    count = int(np.prod(shape))
    bits = st.lists(st.sampled_from([True, False]), min_size=count, max_size=count)
    return bits.map(lambda values: np.reshape(values, shape))


def maybe(strategy):
    return strategy | st.none()


@st.composite
def cell_arguments(draw, kind):
    arguments = {
        "units": draw(sizes) + 1,
        "activation": draw(st.sampled_from(["tanh", "relu", "softsign"])),
        "use_bias": not draw(flags),
    }
    if kind != "SimpleRNN":
        arguments["recurrent_activation"] = draw(st.sampled_from(["sigmoid", "hard_sigmoid"]))
    if kind == "GRU":
        arguments["reset_after"] = not draw(flags)
    if kind == "LSTM":
        arguments["unit_forget_bias"] = draw(flags)
    return arguments


def loop_options(*names):
    return st.fixed_dictionaries(dict.fromkeys(("return_sequences", "return_state", *names), flags))


def passing_masks(make):
    """Keras 3.16 switches off its recurrent layers' output masks, and would not reverse them."""

    def mended(library):
        made = make(library)
        if library.__name__ == "keras":
            made.supports_masking, rule = True, made.compute_mask
            if getattr(made, "go_backwards", False):
                made.compute_mask = lambda x, mask: rule(x, mask if mask is None else mask[:, ::-1])
        return made

    return mended


def sequences(draw, make, widths):
    """A case of sequences, perhaps masked, perhaps with initial states of these widths."""
    batch, time = draw(sizes) + 1, draw(sizes) + 1
    inputs, mask = floats(batch, time, draw(sizes)), draw(maybe(masks(batch, time)))
    if not widths or draw(flags):
        return Case(passing_masks(make), inputs, mask=mask)
    # Beside an initial state, Keras overlooks a mask unless it is an argument.
    states = [floats(batch, width, seed=seed) for seed, width in enumerate(widths)]
    return Case(passing_masks(make), inputs, {"initial_state": states, "mask": mask})


@st.composite
def recurrent(draw, kind):
    arguments = draw(cell_arguments(kind))
    options = draw(loop_options("go_backwards", "unroll"))
    # Unrolled, Keras fills masked steps by rules other than those of its own loop.
    options["zero_output_for_mask"] = not options["unroll"] and draw(flags)
    widths = [] if options["unroll"] else [arguments["units"]] * STATES[kind]
    return sequences(draw, layer(kind, **arguments, **options), widths)


@st.composite
def cell(draw, kind):
    arguments, batch = draw(cell_arguments(kind)), draw(sizes)
    states = [floats(batch, arguments["units"], seed=seed) for seed in range(STATES[kind])]
    return Case(layer(f"{kind}Cell", **arguments), floats(batch, draw(sizes)), {"states": states})


@st.composite
def stack(draw, explicit):
    kinds = draw(st.lists(st.sampled_from(list(STATES)), min_size=2, max_size=3))
    cells = [layer(f"{kind}Cell", **draw(cell_arguments(kind))) for kind in kinds]
    options = draw(loop_options("go_backwards"))

    def make(library):
        made = [cell(library) for cell in cells]
        made = library.layers.StackedRNNCells(made) if explicit else made
        return library.layers.RNN(made, **options)

    return sequences(draw, make, [])


@st.composite
def bidirectional(draw):
    kind = draw(st.sampled_from(["LSTM", "GRU", "SimpleRNN"]))
    arguments = draw(cell_arguments(kind)) | draw(loop_options())
    merge_mode = draw(st.sampled_from(["concat", "sum", "mul", "ave", None]))
    own_backward = draw(flags)

    def make(library):
        backward = layer(kind, **arguments, go_backwards=True)(library) if own_backward else None
        return library.layers.Bidirectional(
            layer(kind, **arguments)(library), merge_mode, backward_layer=backward
        )

    return sequences(draw, make, [arguments["units"]] * 2 * STATES[kind])


@st.composite
def time_distributed(draw):
    inner = draw(
        st.sampled_from([layer("Dense", units=2), layer("GRU", units=2), layer("Flatten")])
    )
    shape = draw(st.tuples(*[sizes] * 4))
    return Case(lambda library: library.layers.TimeDistributed(inner(library)), floats(*shape))


@st.composite
def embedding(draw):
    count, shape = draw(sizes) + 1, draw(st.lists(sizes, min_size=1, max_size=3))
    indices = np.random.default_rng(shape).integers(count, size=shape).astype("int32")
    make = layer("Embedding", input_dim=count, output_dim=draw(sizes), mask_zero=not draw(flags))
    return Case(make, indices)


@st.composite
def masking(draw):
    shape, value = draw(st.tuples(sizes, sizes, sizes)), draw(st.sampled_from([-1.0, 0.0]))
    return Case(
        layer("Masking", mask_value=value), np.where(draw(masks(*shape)), floats(*shape), value)
    )


@st.composite
def einsum_dense(draw):
    equation, input_shape, output_shape, letters = draw(
        st.sampled_from(
            [
                ("abc,cde->abde", (2, 3, 4), (3, 2, 3), "de"),
                ("ab,bc->ac", (2, 3), 4, "c"),
                ("abcd,cde->abe", (2, 3, 2, 4), (3, 5), "be"),
                ("...x,xy->...y", (2, 3, 3, 4), 3, "y"),
                ("ab...,bc->ac...", (2, 3, 2, 4), 5, "c"),
                ("abc,bcd->adb", (2, 3, 4), (5, 3), "db"),
            ]
        )
    )
    make = layer(
        "EinsumDense",
        equation=equation,
        output_shape=output_shape,
        bias_axes=draw(st.sampled_from([letters, None, letters[0], letters[-1]])),
        activation=draw(st.sampled_from(["tanh", None])),
    )
    return Case(make, floats(*input_shape))


@st.composite
def multi_head(draw):
    arguments = {
        "num_heads": draw(sizes) + 1,
        "key_dim": draw(sizes) + 1,
        "use_bias": not draw(flags),
        "output_shape": draw(st.sampled_from([None, 3, (2, 3)])),
        "use_gate": draw(flags),
        "dropout": draw(st.sampled_from([0.5, 0.0])),
    }
    # Without dropout, Keras fails unless values are as wide as keys.
    arguments["value_dim"] = draw(sizes) if arguments["dropout"] else None
    batch, queries, keys = draw(st.tuples(*[st.integers(2, 4)] * 3))
    if draw(st.integers(0, 3)) == 3:
        arguments["attention_axes"] = draw(st.sampled_from([None, 2, (1, 2), (-3,)]))
        call = {"value": floats(batch, queries, keys, 2)}
        return Case(layer("MultiHeadAttention", **arguments), floats(batch, queries, keys, 3), call)
    arguments["sliding_window"] = draw(st.sampled_from([None, 2]))
    # Keras's symbolic scores are square whatever the keys' length.
    call = {"return_attention_scores": queries == keys and draw(flags)}
    call |= {"value": floats(batch, keys, 2), "use_causal_mask": draw(flags)}
    if draw(flags):
        call["key"] = floats(batch, keys, 4)
    for name, shape in (("value", [keys]), ("key", [keys]), ("attention", [queries, keys])):
        if draw(flags):
            call[f"{name}_mask"] = draw(masks(batch, *shape))

    def make(library):
        made = library.layers.MultiHeadAttention(**arguments)
        if library.__name__ == "keras":
            # Its softmax would leave the attention mask on the scores, as if it marked padding.
            softmax = made._masked_softmax
            made._masked_softmax = lambda *args: softmax(*args) + 0
        return made

    return Case(make, floats(batch, queries, 3), call, draw(maybe(masks(batch, queries))))


@st.composite
def single_head(draw, name):
    arguments = {"use_scale": not draw(flags), "dropout": 0.5}
    if name == "Attention":
        arguments["score_mode"] = draw(st.sampled_from(["dot", "concat"]))
    batch, queries, keys, width = draw(st.tuples(*[st.integers(2, 4)] * 4))
    inputs = [floats(batch, queries, width), floats(batch, keys, width, seed=1)]
    mask = [draw(maybe(masks(batch, queries))), draw(maybe(masks(batch, keys)))]
    if draw(flags):
        inputs, mask = [inputs[0], floats(batch, keys, 5), inputs[1]], [*mask, None]
    call = {"use_causal_mask": draw(flags), "return_attention_scores": draw(flags)}
    return Case(layer(name, **arguments), inputs, call, mask)


ROWS = {
    **{kind: recurrent(kind) for kind in STATES},
    **{f"{kind}Cell": cell(kind) for kind in STATES},
    "RNN": stack(explicit=False),
    "StackedRNNCells": stack(explicit=True),
    "Bidirectional": bidirectional(),
    "TimeDistributed": time_distributed(),
    "Embedding": embedding(),
    "Masking": masking(),
    "EinsumDense": einsum_dense(),
    "MultiHeadAttention": multi_head(),
    "Attention": single_head("Attention"),
    "AdditiveAttention": single_head("AdditiveAttention"),
}

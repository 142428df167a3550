"""The models of the corpus: tiny ones that show each rule which differs between Keras's releases.

Any release from 2.15 on can run this file, so it uses only what all of them have.
"""

import numpy as np

_rng = np.random.default_rng(0)
# Padding at the end, at the start and in the middle, and in `B` a row that is all padding.
A = np.array([[1, 2, 3, 0], [0, 0, 4, 5], [6, 0, 8, 1]], "int32")
B = np.array([[7, 1, 0, 0], [0, 0, 0, 0], [2, 3, 4, 0]], "int32")
ROWS = _rng.normal(size=(3, 2)).astype("float32")
STEPS = _rng.normal(size=(3, 4, 2)).astype("float32")
IMAGES = _rng.normal(size=(3, 4, 4, 2)).astype("float32")
TEXTS = np.array([["École, école and SCHOOL!"], ["Straße\u00a0and école"], ["and ÉCOLE"]], object)

MODELS = {}


def custom_objects(keras):
    """A user's classes and functions, for Keras or keraslite."""
    layers = keras.layers

    class Block(layers.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.attention, self.add = layers.MultiHeadAttention(1, 2), layers.Add()

        def build(self, input_shape):
            self.first, self.second = layers.GRU(2, return_sequences=True), layers.GRU(2)

        def call(self, x):
            return self.second(self.first(x)) + self.second(self.add([x, self.attention(x, x)]))

    class Decoder(layers.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.pool = layers.GlobalAveragePooling1D()

        def call(self, x, context, mask=None):
            return self.pool(x * 2, mask=mask) + context

    class Translator(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.embed = layers.Embedding(9, 2, mask_zero=True)
            self.encode = layers.GRU(2, return_state=True)
            self.decode, self.read = layers.GRU(2, return_sequences=True), layers.GRU(2)

        def call(self, x):
            x = self.embed(x)
            return self.read(self.decode(x, initial_state=self.encode(x)[1]))

    class Penalized(layers.Layer):
        def call(self, x):
            self.add_loss(x[0, 0] * x[0, 0])
            return x * 2

        def compute_output_shape(self, input_shape):
            return input_shape

    class Normalize(layers.Layer):
        """It has the name of an op, and a config as bare as an op's."""

        def call(self, x):
            return x / 255

        def get_config(self):
            return {"name": self.name}

    def gelu(x):
        """It has the name of a built-in activation."""
        return x * x

    def cubic_error(y_true, y_pred):
        return abs(y_true - y_pred)[:, 0] ** 3

    @keras.saving.register_keras_serializable("corpus")
    def halved(x):
        return x / 2

    @keras.saving.register_keras_serializable("corpus", name="renamed")
    def quartic_error(y_true, y_pred):
        return (y_true - y_pred)[:, 0] ** 4

    own = (Block, Decoder, Translator, Penalized, Normalize, gelu, cubic_error)
    return {item.__name__: item for item in own}


def model(*data):
    """Lists a function from Keras, a user's objects and symbolic inputs to the model's outputs."""

    def listed(make):
        MODELS[make.__name__] = make, data
        return make

    return listed


def embedded(keras, *tokens):
    return map(keras.layers.Embedding(9, 2, mask_zero=True), tokens)


def sequences(keras, kind="SimpleRNN", **options):
    return getattr(keras.layers, kind)(2, return_sequences=True, **options)


def pooled(keras, x):
    """Shows the mask that `x` carries. Unlike a mean, it is finite for a row of padding."""
    return keras.layers.SimpleRNN(1)(x)


@model(A)
def stacked(keras, own, a):
    (x,) = embedded(keras, a)
    backwards = sequences(keras, "GRU", go_backwards=True)(x)
    forwards = sequences(keras, "LSTM")(x)
    return [forwards, pooled(keras, forwards), pooled(keras, backwards)]


@model(A)
def sequential(keras, own, a):
    layers = keras.layers
    stack = [layers.Embedding(9, 2, mask_zero=True), sequences(keras, "LSTM"), layers.LSTM(2)]
    return keras.Sequential([keras.Input((4,), dtype="int32"), *stack])


@model(A)
def wrappers(keras, own, a):
    layers, (x,) = keras.layers, embedded(keras, a)
    both = layers.Bidirectional(sequences(keras))(x)
    each = layers.TimeDistributed(layers.Dense(2))(x)
    return [both, layers.GlobalAveragePooling1D()(both), pooled(keras, each)]


@model(np.stack([A, B], 1))
def documents(keras, own, words):
    layers = keras.layers
    inside = layers.TimeDistributed(layers.Embedding(9, 2, mask_zero=True))(words)
    read = layers.TimeDistributed(layers.SimpleRNN(2))
    return [layers.Flatten()(read(x)) for x in (inside, *embedded(keras, words))]


@model(STEPS)
def statistics_over_time(keras, own, x):
    layers = keras.layers
    return layers.TimeDistributed(layers.BatchNormalization(momentum=0.5))(layers.Dense(2)(x))


@model(A, ROWS)
def initial_state(keras, own, a, state):
    (x,) = embedded(keras, a)
    one = sequences(keras, "GRU")(x, initial_state=state)
    both = keras.layers.Bidirectional(keras.layers.SimpleRNN(2))(x, initial_state=[state, state])
    return [one, pooled(keras, one), both]


@model(STEPS, A > 0)
def given_mask(keras, own, x, mask):
    return pooled(keras, sequences(keras)(x, mask=mask))


@model(A)
def cast_from_float16(keras, own, a):
    return pooled(keras, keras.layers.Embedding(9, 2, mask_zero=True, dtype="mixed_float16")(a))


def _merged(keras, merges, a, b):
    u, v = embedded(keras, a, b)
    plain = keras.layers.Embedding(9, 2)(a)
    results = [merge(pair) for merge in merges for pair in ([u, v], [u, plain])]
    return [pooled(keras, x) for x in results] + results[::2]


@model(A, B)
def sums(keras, own, a, b):
    return _merged(keras, [keras.layers.Add(), keras.layers.Average()], a, b)


@model(A, B)
def products(keras, own, a, b):
    return _merged(keras, [keras.layers.Multiply(), keras.layers.Maximum()], a, b)


@model(A, B)
def joins(keras, own, a, b):
    return _merged(keras, [keras.layers.Concatenate()], a, b)


@model(A, B)
def joined_steps(keras, own, a, b):
    return pooled(keras, keras.layers.Concatenate(1)(list(embedded(keras, a, b))))


@model(A)
def operators(keras, own, a):
    (x,) = embedded(keras, a)
    return [pooled(keras, y) for y in (x + x, x * 2, x[:, :, :1], keras.layers.Conv1D(2, 1)(x))]


@model(A, B)
def multi_head(keras, own, a, b):
    u, v = embedded(keras, a, b)
    attention = keras.layers.MultiHeadAttention(1, 2)
    output, scores = attention(u, v, return_attention_scores=True)
    return [output, keras.layers.Flatten()(scores)]


@model(A)
def transformer(keras, own, a):
    layers = keras.layers
    x = layers.Embedding(9, 4, mask_zero=True)(a)
    for _ in range(2):
        x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(1, 2)(x, x)]))
    return [x, layers.GlobalAveragePooling1D()(x)]


@model(A, B)
def single_head(keras, own, a, b):
    u, v = embedded(keras, a, b)
    empty_rows = keras.layers.Attention()([u, v], use_causal_mask=True)
    masked_keys = keras.layers.AdditiveAttention()([u, u, v], use_causal_mask=True)
    return [empty_rows, masked_keys, pooled(keras, empty_rows)]


@model(STEPS[..., 0], B > 0)
def softmax(keras, own, x, mask):
    layers = keras.layers
    return layers.Flatten()(layers.Softmax()(layers.Dense(4)(x), mask=mask))


@model(A, ROWS)
def own_layers(keras, own, a, context):
    (x,), (y,) = embedded(keras, a), embedded(keras, a)
    return [own["Block"]()(x), own["Decoder"]()(y, context)]


@model(A)
def subclassed(keras, own, a):
    return own["Translator"]()


@model(ROWS)
def named_like_an_op(keras, own, x):
    return keras.layers.Dense(2)(own["Normalize"]()(x * 3 + x))


@model(ROWS)
def pinned(keras, own, x):
    layers = keras.layers
    x = layers.Dense(2)(x)
    tower = keras.Sequential([keras.Input((2,)), layers.BatchNormalization()])
    return [layers.BatchNormalization()(x, training=True), tower(x, training=False)]


@model(STEPS)
def activity(keras, own, x):
    layers = keras.layers
    x = layers.ActivityRegularization(l1=0.1)(layers.Dense(2)(x))
    x = layers.TimeDistributed(layers.ActivityRegularization(l1=0.2))(x)
    return layers.Bidirectional(layers.SimpleRNN(1, activity_regularizer="l1"))(x)


@model(STEPS)
def activity_over_time(keras, own, x):
    layers = keras.layers
    within = keras.Sequential([keras.Input((2,)), layers.ActivityRegularization(l1=0.3)])
    return layers.TimeDistributed(within)(layers.Dense(2)(x))


@model(STEPS)
def losses_over_time(keras, own, x):
    return keras.layers.TimeDistributed(own["Penalized"]())(keras.layers.Dense(2)(x))


@model(A)
def cells(keras, own, a):
    layers, (x,) = keras.layers, embedded(keras, a)
    stack = layers.RNN([layers.LSTMCell(2), layers.GRUCell(2)], return_sequences=True)
    return layers.Flatten()(stack(x))


@model(IMAGES)
def images(keras, own, x):
    layers = keras.layers
    for layer in (
        layers.Rescaling(0.5, 0.1),
        layers.Normalization(mean=[0.1, 0.2], variance=[1.5, 2.0]),
        layers.Conv2D(4, 2, padding="same", kernel_regularizer="l2"),
        layers.BatchNormalization(),
        layers.LeakyReLU(),
        layers.AveragePooling2D(3, 2, padding="same"),
        layers.GroupNormalization(2),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.Conv2DTranspose(2, 3, 2, padding="same"),
        layers.PReLU(shared_axes=[1, 2]),
        layers.Resizing(3, 3),
        layers.SeparableConv2D(2, 2),
        layers.UnitNormalization(),
        layers.GlobalMaxPooling2D(),
    ):
        x = layer(x)
    return x


@model(IMAGES)
def cropped(keras, own, x):
    layers = keras.layers
    return layers.Dense(1)(layers.GlobalMaxPooling2D()(layers.RandomCrop(2, 3)(x)))


@model(ROWS)
def named_outputs(keras, own, x):
    scores, value = (keras.layers.Dense(2, name=name)(x) for name in ("scores", "value"))
    rate = keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
    setup = {
        "optimizer": keras.optimizers.Nadam(rate, clipnorm=0.5),
        "loss": {"scores": keras.losses.BinaryCrossentropy(from_logits=True), "value": "huber"},
        "loss_weights": {"scores": 2.0, "value": 0.5},
        "metrics": {"value": ["mae"]},
    }
    return {"scores": scores, "value": value}, setup


@model(TEXTS)
def weighted_words(keras, own, texts):
    vectorize = keras.layers.TextVectorization(output_mode="tf_idf", ngrams=2)
    vectorize.adapt(["École and school", "and école"])
    return keras.layers.Dense(1)(vectorize(texts))


@model(TEXTS)
def text(keras, own, texts):
    vectorize = keras.layers.TextVectorization(output_sequence_length=4)
    # Nothing in this vocabulary gives away that Keras lowers only ASCII's letters.
    vectorize.adapt(["école and school straße"])
    return keras.layers.Embedding(9, 2)(vectorize(texts))


@model(ROWS)
def functions(keras, own, x):
    halved = keras.saving.get_registered_object("corpus>halved")
    for activation in (halved, "swish", "hard_sigmoid", keras.activations.softsign):
        x = keras.layers.Dense(2, activation)(x)
    quartic = keras.saving.get_registered_object("corpus>renamed")
    outputs = [keras.layers.Dense(1)(x) for _ in range(3)]
    return outputs, {"loss": [own["cubic_error"], quartic, keras.losses.mean_absolute_error]}


@model(ROWS)
def lambdas(keras, own, x):
    halved = keras.saving.get_registered_object("corpus>halved")
    return keras.layers.Lambda(halved)(keras.layers.Lambda(own["gelu"])(keras.layers.Dense(2)(x)))


@model(ROWS)
def shadowing(keras, own, x):
    return keras.layers.Dense(2, own["gelu"])(x)


@model(ROWS)
def added_loss(keras, own, x):
    import tensorflow as tf

    mean, spread = keras.layers.Dense(2)(x), keras.layers.Dense(2)(x)
    made = keras.Model(x, keras.layers.Dense(2)(mean + spread))
    made.add_loss(tf.reduce_mean(tf.square(mean) + tf.exp(spread) - spread))
    made.add_loss(tf.reduce_mean(keras.losses.mean_squared_error(x, made.output)))
    return made


@model(ROWS)
def lost_loss(keras, own, x):
    """keraslite has no counterpart of the function in its added loss."""
    import tensorflow as tf

    made = keras.Model(x, keras.layers.Dense(2)(x))
    made.add_loss(tf.reduce_mean(tf.math.lgamma(tf.square(made.output) + 1)))
    return made


def _trained_with(name, optimizer, dtype=None):
    def make(keras, own, x):
        x = keras.layers.Dense(2, "tanh", dtype=dtype)(x)
        return keras.layers.Dense(2)(x), {"optimizer": optimizer(keras)}

    MODELS[name] = make, (ROWS,)


def _scaled(keras):
    inner = keras.optimizers.Adam(0.05)
    return keras.mixed_precision.LossScaleOptimizer(inner, initial_scale=64.0)


for _name, _optimizer in {
    "adam": lambda keras: keras.optimizers.Adam(0.05, amsgrad=True),
    "adamw": lambda keras: keras.optimizers.AdamW(0.05, weight_decay=0.1),
    "adamax": lambda keras: keras.optimizers.Adamax(0.05),
    "adagrad": lambda keras: keras.optimizers.Adagrad(0.05),
    "adadelta": lambda keras: keras.optimizers.Adadelta(1.0, epsilon=1e-3),
    "lion": lambda keras: keras.optimizers.Lion(0.05, beta_2=0.5),
    "nadam": lambda keras: keras.optimizers.Nadam(0.05),
    "rmsprop": lambda keras: keras.optimizers.RMSprop(0.05, momentum=0.5, centered=True),
    "old_nadam": lambda keras: keras.optimizers.legacy.Nadam(0.05),
    "averaged": lambda keras: keras.optimizers.Nadam(
        0.05, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=4
    ),
    "accumulated": lambda keras: keras.optimizers.Adam(
        0.05, use_ema=True, gradient_accumulation_steps=2
    ),
    "scaled": _scaled,
}.items():
    _trained_with(_name, _optimizer)
_trained_with("scaled_float16", _scaled, "mixed_float16")


@model(ROWS)
def mixed_float16(keras, own, x):
    keras.mixed_precision.set_global_policy("mixed_float16")
    made = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    return made, {"optimizer": keras.optimizers.Adam(0.05)}

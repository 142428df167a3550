import inspect

import keras
import pytest

from keraslite import losses, metrics, optimizers

MODULES = {
    losses: keras.losses,
    metrics: keras.metrics,
    optimizers: keras.optimizers,
    optimizers.schedules: keras.optimizers.schedules,
}
SHARED = [
    pytest.param(ours, getattr(theirs, name), id=f"{module.__name__}.{name}")
    for module, theirs in MODULES.items()
    for name, ours in vars(module).items()
    if callable(ours) and hasattr(theirs, name) and name not in ("get", "serialize", "deserialize")
]


@pytest.mark.parametrize(("ours", "theirs"), SHARED)
def test_signature_is_that_of_keras(ours, theirs):
    def parameters(item):
        is_class = inspect.isclass(item)
        listed = [*inspect.signature(item.__init__ if is_class else item).parameters.values()]
        listed = listed[1:] if is_class else listed
        return [(x.name, x.default) for x in listed if x.kind is x.POSITIONAL_OR_KEYWORD]

    if theirs is keras.optimizers.Optimizer:
        theirs = keras.src.optimizers.base_optimizer.BaseOptimizer
    assert parameters(ours) == parameters(theirs)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        (losses, "mse MSE mae mape msle bce kld huber Huber log_cosh dice MeanSquaredError"),
        (metrics, "mse MAE bce mean_squared_error accuracy binary_accuracy AUC auc precision"),
        (metrics, "Recall f1_score r2_score cosine_similarity root_mean_squared_error hinge"),
        (optimizers, "sgd SGD adam Adam adamw adam_w rmsprop RMSprop nadam lion lamb adagrad"),
    ],
)
def test_strings_give_what_they_give_in_keras(module, names):
    def describe(item):
        return item.__name__ if inspect.isfunction(item) else type(item).__name__

    for name in names.split():
        assert describe(module.get(name)) == describe(MODULES[module].get(name))


def test_a_misspelled_name_suggests_the_right_one():
    with pytest.raises(ValueError, match="categorical_crossentropy"):
        losses.get("categorical_cross_entropy")

"""An option of a loss or metric that is set later, or is a Variable, acts or is refused."""

import numpy as np
import pytest

import keraslite
from keraslite import losses, metrics

Y = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 0]], "float32")
P = np.array([[5, 3, 2], [4, 3.5, 2.5], [1, 1.5, 7.5], [2, 6, 2]], "float32") / 10

CHANGES = [
    (losses.BinaryCrossentropy, "from_logits", True),
    (losses.CategoricalCrossentropy, "label_smoothing", 0.2),
    (losses.BinaryFocalCrossentropy, "gamma", 1.0),
    (losses.Huber, "delta", 0.1),
    (losses.MeanSquaredError, "reduction", "SUM"),
    (metrics.BinaryCrossentropy, "label_smoothing", 0.2),
    (metrics.BinaryAccuracy, "threshold", 0.22),
    (metrics.BinaryIoU, "threshold", 0.22),
    (metrics.F1Score, "threshold", 0.22),
    (metrics.FBetaScore, "beta", 2.0),
    (metrics.TopKCategoricalAccuracy, "k", 1),
    (metrics.Precision, "thresholds", 0.22),
    (metrics.Recall, "thresholds", [0.22]),
    (metrics.Recall, "top_k", 2),
    (metrics.AUC, "curve", "pr"),
    (metrics.AUC, "label_weights", [1, 5, 2]),
]


def compiled_score(scorer):
    step = keraslite.jit(lambda y, p: scorer(y, p))

    def score():
        if isinstance(scorer, metrics.Metric):
            scorer.reset_state()
        return step(Y, P).tolist()

    return score


@pytest.mark.parametrize(("cls", "name", "value"), CHANGES)
def test_an_option_set_later_acts_and_is_saved_as_if_given_at_first(cls, name, value):
    changed, fresh = cls(name="x"), cls(name="x", **{name: value})
    score = compiled_score(changed)
    before = score()
    setattr(changed, name, value)
    assert before != score() == compiled_score(fresh)()
    assert changed.get_config() == fresh.get_config()


@pytest.mark.parametrize(("cls", "name", "value"), CHANGES)
def test_a_variable_is_read_at_each_step_or_refused(cls, name, value):
    variable = keraslite.Variable(0.5)
    if name not in ("label_smoothing", "gamma", "delta", "threshold", "beta"):
        with pytest.raises(ValueError, match=f"`{name}`"):
            cls(**{name: variable})
        with pytest.raises(ValueError, match=f"`{name}`"):
            setattr(cls(), name, variable)
        return
    scorer = cls(**{name: variable})
    score = compiled_score(scorer)
    score()
    variable.assign(value)
    expected = pytest.approx(compiled_score(cls(**{name: value}))(), rel=1e-6)
    assert score() == expected
    assert compiled_score(cls.from_config(scorer.get_config()))() == expected


def test_resetting_a_metric_leaves_the_variables_that_it_was_given():
    class Scaled(metrics.Mean):
        def __init__(self, scale):
            super().__init__()
            self.scale = scale

    scale = keraslite.Variable(3.0)
    Scaled(scale).reset_state()
    metrics.MeanMetricWrapper(lambda y, p, scale: p * scale, scale=scale).reset_state()
    assert float(scale) == 3


@pytest.mark.parametrize(
    ("scorer", "name", "value"),
    [
        (losses.MeanSquaredError(), "reduction", "average"),
        (losses.BinaryCrossentropy(), "label_smoothing", 2),
        (losses.BinaryCrossentropy(), "from_logits", "no"),
        (losses.Huber(), "delta", 0),
        (metrics.F1Score(), "average", "median"),
        (metrics.Precision([0.3, 0.6]), "thresholds", 0.5),
        (metrics.AUC(), "thresholds", [0.5]),
        (metrics.AUC(), "num_thresholds", 10),
        (metrics.AUC(), "multi_label", True),
        (metrics.MeanIoU(3), "num_classes", 4),
    ],
)
def test_a_value_that_cannot_take_effect_is_refused(scorer, name, value):
    config = scorer.get_config()
    with pytest.raises(ValueError, match=name.rstrip("s")):
        setattr(scorer, name, value)
    assert scorer.get_config() == config


def test_thresholds_edited_in_place():
    precision, auc = metrics.Precision(), metrics.AUC(3)
    precision.thresholds[0] = auc.thresholds[1] = 0.22
    for edited in (precision, auc):
        fresh = type(edited)(thresholds=[0.22])
        assert float(edited(Y, P)) == float(fresh(Y, P))
        assert edited.get_config()["thresholds"] == [0.22]
        edited.thresholds.pop()
        with pytest.raises(ValueError, match="threshold"):
            edited(Y, P)

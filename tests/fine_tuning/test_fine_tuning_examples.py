"""The two fine-tuning examples, on tiny random checkpoints in place of the real ones."""

import itertools

import pytest

from keraslite import layers
from tests.support import ROOT, shared
from tests.test_examples import run_example  # noqa: F401

CHECKPOINTS = ROOT / "tests" / "pretrained" / "checkpoints"


@pytest.fixture
def run(request):
    return request.getfixturevalue("run_example")


def test_the_image_example_trains_the_last_block_and_the_head(run):
    sizes = ["--train", 40, "--test", 40, "--epochs", 1]
    checkpoint = ["--checkpoint", CHECKPOINTS / "timm_resnet"]
    namespace, _ = run("finetune_images", shared("data/mnist"), *sizes, *checkpoint)
    convolutions = [x for x in namespace["base"].layers if isinstance(x, layers.Conv2D)]
    assert not convolutions[0].trainable and convolutions[-1].trainable
    assert len(namespace["accuracies"]) == 3 and namespace["accuracies"]["From scratch"] > 0.3


def test_the_text_example_trains_the_factors(run, tmp_path):
    files = [tmp_path / word for word in ("bad", "good")]
    for file in files:
        pairs = itertools.product(["the", "a", "this", "that"], ["film", "plot", "cast", "end"])
        file.write_text("\n".join(f"{a} {b} is {file.name}" for a, b in pairs))
    sizes = ["--train", 16, "--test", 16, "--epochs", 1]
    namespace, _ = run("finetune_text", *files, *sizes, "--checkpoint", CHECKPOINTS / "sentence")
    assert namespace["projection"].lora_kernel_b.numpy().any()
    assert len(namespace["accuracies"]) == 3 and namespace["accuracies"]["From scratch"] > 0.7

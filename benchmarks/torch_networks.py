"""The full-size networks in PyTorch, and its export of them."""

import functools
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks import networks
from benchmarks.torch_peer import Apply, encoder_blocks
from benchmarks.workloads import CLASSES


@functools.cache
def _torchvision() -> Any:
    if not torch.version.cuda:
        # torchvision's wheel registers these only beside a CUDA build, yet always refers to them.
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
    import torchvision

    return torchvision


def network(name: str) -> nn.Module:
    """A classifier that gives logits. It takes token ids, or channels-first images."""
    if name != "encoder":
        return _torchvision().models.get_model(
            networks.IMAGE_NETWORKS[name][1], num_classes=CLASSES
        )
    return nn.Sequential(
        nn.Embedding(networks.VOCABULARY, networks.WIDTH),
        *encoder_blocks(networks.BLOCKS, networks.WIDTH, networks.HEADS, networks.HIDDEN, "gelu"),
        Apply(lambda x: x.mean(1)),
        nn.Linear(networks.WIDTH, CLASSES),
    )


def channels_first(x: Any) -> Any:
    """Images as PyTorch's networks take them. Token ids stay as they are."""
    return x.transpose(0, 3, 1, 2).copy() if x.ndim == 4 else x


def export(module: nn.Module, example: Any, path: Path) -> None:
    """Write `module` with a softmax, for batches of any size that are shaped like `example`."""
    torch.onnx.export(
        nn.Sequential(module, nn.Softmax(-1)).eval(),
        (torch.from_numpy(example),),
        path,
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
        verbose=False,
    )

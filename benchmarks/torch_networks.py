"""The full-size networks in PyTorch, and its export of them."""

import functools
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks import networks
from benchmarks.contestants import DEVICE
from benchmarks.torch_peer import Apply, TorchModel, encoder_blocks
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
        their_name = networks.IMAGE_NETWORKS[name][1]
        options = {"aux_logits": False, "init_weights": False} if name == "inception" else {}
        module = _torchvision().models.get_model(their_name, num_classes=CLASSES, **options)
        if name in ("vgg", "mobilenet3"):  # Without its top, Keras's has no hidden dense layers.
            module.avgpool = nn.AdaptiveAvgPool2d(1)
            module.classifier = nn.Linear(512 if name == "vgg" else 960, CLASSES)
        for part in module.modules():
            if type(part).__name__ == "Bottleneck":
                # Keras's ResNet50 strides in a block's first convolution, which is less work.
                part.conv1.stride, part.conv2.stride = part.conv2.stride, (1, 1)
        return module
    return nn.Sequential(
        nn.Embedding(networks.VOCABULARY, networks.WIDTH),
        *encoder_blocks(networks.BLOCKS, networks.WIDTH, networks.HEADS, networks.HIDDEN, "gelu"),
        Apply(lambda x: x.mean(1)),
        nn.Linear(networks.WIDTH, CLASSES),
    )


class _LoRA(nn.Module):
    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.linear, self.a = linear, nn.Linear(linear.in_features, rank, bias=False)
        self.b = nn.Linear(rank, linear.out_features, bias=False)
        linear.bias.requires_grad_()  # As in Keras.

    def forward(self, x: Any) -> Any:
        return self.linear(x) + self.b(self.a(x))


def trainable(name: str, mode: str, rank: int) -> TorchModel:
    """The network behind Keras's interface, in one of `full_size.MODES`."""
    module = network(name)
    parts = list(module.modules())
    if mode in ("frozen", "lora"):
        module.requires_grad_(False)
        [x for x in parts if isinstance(x, nn.Linear)][-1].requires_grad_()
        for part in parts:
            if isinstance(part, nn.BatchNorm2d):
                # As in Keras, a frozen layer keeps to its averages while the model trains.
                part.eval().train = lambda mode=True: None
            if mode == "lora" and isinstance(part, nn.TransformerEncoderLayer):
                part.linear1, part.linear2 = _LoRA(part.linear1, rank), _LoRA(part.linear2, rank)
    if name != "encoder":
        module = nn.Sequential(Apply(lambda x: x.permute(0, 3, 1, 2)), module)
    model = TorchModel(module)
    if mode == "mixed_bfloat16":
        model.forward = torch.autocast(DEVICE, torch.bfloat16)(model.forward)
    return model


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

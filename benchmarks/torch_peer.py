"""The workloads in PyTorch at its fastest: fused Adam, channels last, and no DataLoader."""

from typing import Any

import torch
from torch import nn

from benchmarks.contestants import DEVICE
from benchmarks.workloads import CLASSES, Workload

torch.backends.cudnn.benchmark = True


def _dense_stack(spec: Workload, rate: float) -> list[nn.Module]:
    return [part for n in spec.widths for part in (nn.LazyLinear(n), nn.ReLU(), nn.Dropout(rate))]


class Apply(nn.Module):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Any) -> Any:
        return self.function(x)


def encoder_blocks(count: int, width: int, heads: int, hidden: int, activation: str) -> list[Any]:
    blocks = [
        nn.TransformerEncoderLayer(width, heads, hidden, 0.1, activation, batch_first=True)
        for _ in range(count)
    ]
    for block in blocks:
        block.dropout = nn.Identity()  # The workloads have none inside the feed-forward part.
    return blocks


def _body(spec: Workload) -> list[nn.Module]:
    if spec.kind == "tabular":
        return _dense_stack(spec, 0.2)
    if spec.kind == "mlp":
        return [nn.Dropout(0.2), *_dense_stack(spec, 0.5)]
    if spec.kind == "convnet":
        stages = [
            (nn.LazyConv2d(n, 3, padding=spec.padding), nn.ReLU(), nn.MaxPool2d(2))
            for n in spec.widths
        ]
        parts = [part for stage in stages for part in stage]
        return [Apply(lambda x: x.permute(0, 3, 1, 2)), *parts, nn.Flatten(), nn.Dropout(0.5)]
    width, hidden = spec.widths
    embedding = nn.Embedding(spec.vocabulary, width)
    if spec.kind == "lstm":
        # Like Keras's, the input mask is shared by all steps.
        shared = Apply(lambda x: x * drop(x.new_ones(len(x), 1, width)))
        shared.drop = drop = nn.Dropout(0.2)
        recurrent = getattr(nn, spec.cell)(width, hidden, batch_first=True)
        return [embedding, shared, recurrent, Apply(lambda result: result[0][:, -1])]
    blocks = encoder_blocks(spec.blocks, width, spec.heads, hidden, "relu")
    return [embedding, *blocks, Apply(lambda x: x.mean(1))]


def small_network(spec: Workload, example: Any) -> nn.Module:
    module = nn.Sequential(*_body(spec), nn.LazyLinear(CLASSES))
    module(torch.from_numpy(example))
    return module


def _placed(array: Any) -> Any:
    """All of the data on the device at once, which is the fastest way where it fits."""
    return torch.from_numpy(array).to(DEVICE)


class TorchModel:
    """As much of Keras's interface as the benchmarks call."""

    def __init__(self, module: nn.Module, compiled: bool = False) -> None:
        self.module = module.to(DEVICE, memory_format=torch.channels_last)
        self.forward = torch.compile(self.module) if compiled else self.module
        self.optimizer = torch.optim.Adam(self.module.parameters(), eps=1e-7, fused=True)

    def _score(self, x: Any, y: Any) -> tuple[Any, Any]:
        logits = self.forward(x)
        return nn.functional.cross_entropy(logits, y), (logits.argmax(1) == y).sum()

    def fit(self, x: Any, y: Any, batch_size: int, verbose: int) -> tuple[float, float]:
        self.module.train()
        x, y, total, correct = _placed(x), _placed(y).long(), 0, 0
        for rows in torch.randperm(len(x), device=DEVICE).split(batch_size):
            loss, hits = self._score(x[rows], y[rows])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            total, correct = total + loss.detach(), correct + hits
        return float(total), float(correct)

    @torch.inference_mode()
    def evaluate(self, x: Any, y: Any, batch_size: int, verbose: int) -> list[float]:
        self.module.eval()
        pairs = zip(_placed(x).split(batch_size), _placed(y).long().split(batch_size), strict=True)
        return [
            float(sum(column))
            for column in zip(*(self._score(*pair) for pair in pairs), strict=True)
        ]

    @torch.inference_mode()
    def predict(self, x: Any, batch_size: int, verbose: int) -> Any:
        self.module.eval()
        chances = [self.forward(batch).softmax(1) for batch in _placed(x).split(batch_size)]
        return torch.cat(chances).cpu().numpy()

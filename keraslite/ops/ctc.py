"""Connectionist temporal classification (Graves et al., 2006): labels without their timing.

A path gives each frame a class or the blank. It spells the labels that remain once repeats are
merged and then blanks are dropped.

Common arguments:
    inputs, output: Logits of shape (batch, frames, classes).
    sequence_lengths, output_length: For each sample, how many frames count.
"""

import math
from typing import Any, NamedTuple

from keraslite import arguments
from keraslite.backend import checks
from keraslite.backend.contract.sizes import fits
from keraslite.backend.tensor import Tensor, as_float, as_tensor
from keraslite.ops import reductions
from keraslite.ops.activations import log_softmax
from keraslite.ops.creation import arange, full, zeros
from keraslite.ops.elementwise import exp, log1p, maximum, where, widened
from keraslite.ops.fusing import fused
from keraslite.ops.indexing import pick_along
from keraslite.ops.products import matmul
from keraslite.ops.shaping import pad, reshape, swapaxes
from keraslite.ops.sorting import argsort, top_k
from keraslite.ops.special import logaddexp
from keraslite.ops.transforms import scan, stop_gradient
from keraslite.symbolic import operation

# The log-probability of what cannot happen. It is finite, so that gradients are too.
_IMPOSSIBLE = -1e5
# What fills a decoded sequence up.
_NO_LABEL = -1


def _within(lengths: Any, name: str, batch: int, longest: int) -> Tensor:
    """For each sample and step, whether the step is within the sample's length."""
    counts = as_tensor(lengths)
    if not (fits(counts.shape, (batch,)) or fits(counts.shape, (batch, 1))):
        raise ValueError(f"`{name}` must have shape ({batch},); received {counts.shape}.")
    counts = checks.as_indices(counts, longest + 1, "length", f"`{name}` counts {longest} steps")
    inside: Tensor = arange(longest) < reshape(counts, (batch, 1))
    return inside


def _frames(logits: Any, lengths: Any, name: str, blank: int | None) -> tuple[Tensor, Tensor, int]:
    """The logits, with 0 in the frames that do not count; which frames do; and the blank."""
    x = widened(as_float(logits))
    if x.ndim != 3:
        raise ValueError(f"CTC needs logits of shape (batch, frames, classes), not {x.shape}.")
    batch, frames, classes = x.shape
    index = -1 if blank is None else blank
    if not -classes <= index < classes:
        raise ValueError(f"`mask_index` must be one of the {classes} classes; received {blank}.")
    counted = _within(lengths, name, batch, frames)
    return where(counted[..., None], x, 0), counted, index % classes


def _either(a: Tensor, b: Tensor) -> Tensor:
    """`logaddexp` for finite numbers. Both terms take one side of a tie, as its gradient needs."""
    is_first = a > b
    total: Tensor = where(is_first, a, b) + log1p(exp(where(is_first, b - a, a - b)))
    return total


def _shifted(x: Tensor, fill: Any) -> Tensor:
    """`x` with one more column, at the front."""
    return pad(x, [(0, 0), (1, 0)], constant_values=fill)


@operation
@fused
def ctc_loss(
    target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0
) -> Tensor:
    """For each sample, minus the log of the total probability of the paths that spell its labels.

    Labels that need more frames than there are give a loss of 1e5 or more.

    Args:
        target: Integer labels of shape (batch, labels).
        target_length: For each sample, how many labels count.
        mask_index: The class that is the blank.
    """
    logits, counted, blank = _frames(output, output_length, "output_length", mask_index)
    (batch, _, classes), labels = logits.shape, as_tensor(target)
    if labels.ndim != 2 or not fits(labels.shape[0], batch):
        raise ValueError(f"`target` must have shape ({batch}, labels); received {labels.shape}.")
    is_label = _within(target_length, "target_length", batch, labels.shape[1])
    reason = f"the logits have {classes} classes"
    labels = checks.as_indices(where(is_label, labels, 0), classes, "label", reason)
    log_p = maximum(log_softmax(logits), _IMPOSSIBLE)
    # A product picks each label's column, and has a faster gradient than a gather.
    of_labels = matmul(log_p, as_tensor(arange(classes)[:, None] == labels[:, None], log_p.dtype))
    is_repeat = labels == _shifted(labels, _NO_LABEL)[:, :-1]

    def advance(state: tuple[Tensor, Tensor], frame: list[Tensor]) -> tuple[Any, None]:
        # Column `n` sums the paths that spell `n` labels and end in a blank (`waiting`), or
        # spell `n + 1` and end in the last of those (`emitting`).
        (waiting, emitting), (p_blank, p_labels, counts) = state, frame
        spelled = _either(waiting, _shifted(emitting, 2 * _IMPOSSIBLE))
        # A label that repeats the one before it can only follow a blank.
        ready = where(is_repeat, waiting[:, :-1], spelled[:, :-1])
        advanced = spelled + p_blank, _either(ready, emitting) + p_labels
        return tuple(where(counts, *pair) for pair in zip(advanced, state, strict=True)), None

    nothing = full(labels.shape, _IMPOSSIBLE, log_p.dtype)
    frames = [swapaxes(x, 0, 1) for x in (log_p[..., blank, None], of_labels, counted[..., None])]
    (waiting, emitting), _ = scan(advance, (_shifted(nothing, 0), nothing), frames)
    spelled = _either(waiting, _shifted(emitting, 2 * _IMPOSSIBLE))
    is_whole = arange(labels.shape[1] + 1) == reductions.sum(is_label, 1, keepdims=True)
    return reductions.sum(where(is_whole, -spelled, 0), 1)


def _greedy(logits: Tensor, counted: Tensor, blank: int, merges: bool) -> tuple[Tensor, Tensor]:
    best = reductions.argmax(logits, -1)
    is_kept = counted & (best != blank)
    if merges:
        is_kept &= best != _shifted(best, _NO_LABEL)[:, :-1]
    labels = pick_along(where(is_kept, best, _NO_LABEL), argsort(~is_kept), 1)
    return labels[None], -reductions.sum(reductions.max(logits, -1), 1, keepdims=True)


class _Beams(NamedTuple):
    """The likeliest label sequences so far, best first. Each field starts with (batch, width)."""

    labels: Tensor
    lengths: Tensor
    last: Tensor
    # The log-probabilities of each one's paths that end in a blank, and in its last label.
    waiting: Tensor
    emitting: Tensor


def _extended(beams: _Beams, log_p: Tensor, blank: int) -> _Beams:
    """The beams after one more frame, whose log-probabilities are (batch, classes)."""
    (batch, width, frames), classes = beams.labels.shape, log_p.shape[1]
    total = logaddexp(beams.waiting, beams.emitting)
    is_last = beams.last[..., None] == arange(classes)
    grown = where(is_last, beams.waiting[..., None], total[..., None]) + log_p[:, None]
    # A beam that is another plus one label takes over those paths, so that none is listed twice.
    stems = where(arange(frames) == beams.lengths[..., None] - 1, _NO_LABEL, beams.labels)
    is_stem = reductions.all(stems[:, :, None] == beams.labels[:, None], -1)
    is_live = total > -math.inf
    is_stem &= (is_live & (beams.lengths > 0))[..., None] & is_live[:, None]
    last = maximum(beams.last, 0)
    sources = reductions.argmax(is_stem, -1) * classes + last
    inherited = pick_along(reshape(grown, (batch, width * classes)), sources, 1)
    repeated = beams.emitting + pick_along(log_p, last, 1)
    emitting = logaddexp(repeated, where(reductions.any(is_stem, -1), inherited, -math.inf))
    waiting = total + log_p[:, blank, None]
    is_taken = matmul(*(as_tensor(x, log_p.dtype) for x in (swapaxes(is_stem, 1, 2), is_last))) > 0
    # In the blank's column, each beam stays as it is.
    scores = where(is_taken, -math.inf, grown)
    scores = where(arange(classes) == blank, logaddexp(waiting, emitting)[..., None], scores)
    scores, chosen = top_k(reshape(scores, (batch, width * classes)), width)
    parent = chosen // classes
    label = chosen - parent * classes
    grows, lengths = label != blank, pick_along(beams.lengths, parent, 1)
    labels = pick_along(beams.labels, parent[..., None], 1)
    is_new = grows[..., None] & (arange(frames) == lengths[..., None])
    return _Beams(
        where(is_new, label[..., None], labels),
        lengths + grows,
        where(grows, label, pick_along(beams.last, parent, 1)),
        where(grows, -math.inf, pick_along(waiting, parent, 1)),
        where(grows, scores, pick_along(emitting, parent, 1)),
    )


def _beam_search(
    logits: Tensor, counted: Tensor, blank: int, width: int, count: int
) -> tuple[Tensor, Tensor]:
    batch, frames, classes = logits.shape
    # A frame that does not count is surely a blank, which changes no sequence's probability.
    surely_blank = as_tensor(where(arange(classes) == blank, 0, -math.inf), logits.dtype)
    log_p = where(counted[..., None], log_softmax(stop_gradient(logits)), surely_blank)
    never = full((batch, width), -math.inf, logits.dtype)
    beams = _Beams(
        full((batch, width, frames), _NO_LABEL, "int32"),
        zeros((batch, width), "int32"),
        full((batch, width), _NO_LABEL, "int32"),
        where(arange(width) == 0, 0, never),
        never,
    )
    beams, _ = scan(lambda x, row: (_extended(x, row, blank), None), beams, swapaxes(log_p, 0, 1))
    scores = logaddexp(beams.waiting, beams.emitting)[:, :count]
    labels = where(scores[..., None] == -math.inf, _NO_LABEL, beams.labels[:, :count])
    return swapaxes(labels, 0, 1), scores


@operation
@fused
def ctc_decode(
    inputs: Any,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Tensor, Tensor]:
    """The likeliest labels, (paths, batch, frames) filled up with -1, and scores (batch, paths).

    Args:
        strategy: "greedy" takes each frame's best class, and scores minus the sum of those logits.
            "beam_search" sums over the paths of each sequence, and scores its log-probability.
        beam_width: How many sequences the beam search keeps after each frame.
        top_paths: How many of those it returns, best first.
        merge_repeated: Whether the greedy strategy merges a class that lasts for several frames.
        mask_index: The class that is the blank. None is the last.
    """
    logits, counted, blank = _frames(inputs, sequence_lengths, "sequence_lengths", mask_index)
    if arguments.one_of("strategy", strategy, ("greedy", "beam_search")) == "greedy":
        return _greedy(logits, counted, blank, merge_repeated)
    count = arguments.integer("top_paths", top_paths)
    width = arguments.integer("beam_width", beam_width, minimum=count)
    return _beam_search(logits, counted, blank, width, count)

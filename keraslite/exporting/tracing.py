"""Recording a model's prediction as a program."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from keraslite import ops
from keraslite.backend import recording, tensor, tree
from keraslite.backend.checks import ALL_PASSED
from keraslite.backend.contract import Spec
from keraslite.backend.contract.expressions import names_in
from keraslite.backend.contract.program import (
    Builder,
    ExportError,
    Node,
    Nodes,
    Program,
    Rewriter,
    are_alike,
    expression_of,
    ordered,
)
from keraslite.backend.contract.sizes import identical, known
from keraslite.backend.frames import Frame, Mode, observer
from keraslite.backend.interruptions import isolated
from keraslite.backend.leftovers import Attributes
from keraslite.backend.tensor import Tensor, TracingError
from keraslite.backend.variables import Variable
from keraslite.exporting import kernels, lookups, tables
from keraslite.exporting.recorder import Recorder
from keraslite.exporting.signature import Signature, output_names
from keraslite.exporting.sizes import BATCH, Conditions, ExportScope, Signs, other_paths
from keraslite.layers.normalization.standardizing import standardize
from keraslite.layers.preprocessing.host import HostLayer
from keraslite.layers.recurrent.gated import GatedCell
from keraslite.ops import image, shaping

if TYPE_CHECKING:
    from keraslite.models.model import Model

# Sizes for choices that change only the speed, such as the order of an einsum's products.
_TYPICAL_BATCH, _TYPICAL_LENGTH = 6, 48
_MOST_PATHS = 40

_ACTIVATIONS = ops.gelu, ops.leaky_relu, ops.elu, ops.softplus, ops.hard_sigmoid, ops.hard_silu
_SUBSTITUTES: dict[Callable[..., Any], Callable[..., Any]] = {
    **dict.fromkeys(_ACTIVATIONS, kernels.activation),
    ops.softmax: kernels.softmax,
    ops.log_softmax: kernels.softmax,
    ops.mean: kernels.mean,
    ops.max_pool: kernels.pool,
    ops.average_pool: kernels.pool,
    ops.repeat: kernels.repeat,
    standardize: kernels.standardize,
    GatedCell.over_time: kernels.over_time,
    HostLayer._keras_run: lookups.run_on_host,
    tensor.tabulate: tables.tabulate,
    shaping.padded_positions: tables.padded_positions,
    image.filtered: tables.filtered,
}


class Recording(NamedTuple):
    """A program, and what its check needs to know."""

    program: Program
    # The conditions of each path through the program, and of those on which the model raised.
    paths: list[Conditions]
    dead_ends: list[Conditions]
    # The Variables that a prediction assigns.
    assigned: list[Variable]


class _Path(NamedTuple):
    conditions: Conditions
    outputs: dict[str, Node]
    assigned: list[Variable]


def record(model: "Model", signature: Signature, scope: ExportScope) -> Recording:
    """Record what `predict` computes, for each way that its comparisons of sizes come out."""
    recorder = Recorder(scope, {inspect.unwrap(key): x for key, x in _SUBSTITUTES.items()})
    symbols = {
        name: scope.symbol(name, _TYPICAL_BATCH if name == BATCH else _TYPICAL_LENGTH)
        for name in signature.symbols
    }
    inputs = {}
    for name, shape, dtype, _ in signature.inputs:
        sizes = tuple(symbols[size] if isinstance(size, str) else size for size in shape)
        inputs[name] = recorder.builder.leaf("input", Spec(sizes, dtype))
    paths, failures, pending = [], [], list[Signs]([{}])
    for signs in pending:
        scope.start(signs)
        try:
            paths.append(_record_path(model, signature, recorder, list(inputs.values())))
        except TracingError as error:
            raise scope.refusal or ExportError(
                "The model's Python code needs the values of its tensors, so it cannot be "
                f"exported. {error}"
            ) from error
        except Exception as error:
            # `predict` refuses such sizes too, as by an assertion on the length.
            failures.append((scope.conditions, error))
        if scope.refusal:
            raise scope.refusal
        pending += other_paths(scope.conditions.signs, len(signs))
        if len(pending) > _MOST_PATHS:
            names = sorted(set[str]().union(*map(names_in, pending[-1])))
            is_pretrained = hasattr(model, "numeric_part")
            way_round = "Export `model.numeric_part()`" if is_pretrained else "Use `ops.scan`"
            raise ExportError(
                f"{scope.comparer} compares the sizes {names} too often to record each outcome, "
                f"as a `while` loop does. {way_round}, or fix those sizes with `input_signature`."
            )
    if not paths:
        raise failures[0][1]
    scope.start({})
    paths = [_with_ranks_of(paths[0], path, recorder.builder) for path in paths]
    outputs = dict(zip(paths[0].outputs, _joined(recorder, paths), strict=True))
    program = Program(model.name, inputs, outputs, recorder.builder)
    assigned = list(dict.fromkeys(x for path in paths for x in path.assigned))
    return Recording(
        program, [path.conditions for path in paths], [x for x, _ in failures], assigned
    )


@isolated
def _start(recorder: Recorder, function: Callable[[], Any]) -> tuple[Any, Frame]:
    """Call `function` with `recorder` for a backend."""
    recording.recorder.set(recorder)
    # With an observer, checks of values and updates of metrics are left out.
    observer.set(lambda *_: None)
    with Frame(Mode.STAGED) as frame:
        recorder.variables.clear()
        frame.values = recorder.variables
        return function(), frame


def _record_path(model: "Model", signature: Signature, recorder: Recorder, inputs: Nodes) -> _Path:
    data = signature.nested(map(recorder.tensor, inputs)), None, None
    step = model._keras_engine.dispatcher("predict").step
    attributes = Attributes(model._flatten_layers())
    try:
        with recorder.builder.nested():
            nested, frame = _start(recorder, lambda: step(data))
    finally:
        attributes.forget(recorder.scope)
    pairs = zip(output_names(model, nested, signature), tree.flatten(nested), strict=True)
    outputs = {name: recorder.nodes(x)[0] for name, x in pairs if x is not None}
    used = set(ordered(outputs.values()))
    for variable in frame.writes:
        node = recorder.variables.nodes.get(variable)
        if node in used and node.op == "variable" and variable is not ALL_PASSED:
            recorder.refuse(_stateful(model, variable))
    return _Path(recorder.scope.conditions, outputs, list(frame.writes))


def _stateful(model: "Model", variable: Variable) -> str:
    owners = [
        layer
        for layer in model._flatten_layers()
        for held in (layer.variables, tree.flatten(getattr(layer, "_keras_states", None)))
        if any(x is variable for x in held)
    ]
    owner = owners[-1] if owners else model
    return (
        f"Layer {owner.name!r} ({type(owner).__name__}) is stateful: each prediction changes "
        f"{variable.path!r}, and an exported file keeps no state. Make the state an input and an "
        "output of the model. A recurrent layer does so with `stateful=False`, `initial_state` and "
        "`return_state=True`."
    )


def _with_ranks_of(usual: _Path, path: _Path, builder: Builder) -> _Path:
    """`path`, with the axes put back that it drops where an unknown size is 1, as one-hot does.

    An output of a file has one rank.
    """
    ones = [x for x, sign in path.conditions.signs.items() if not sign]

    def without_units(node: Node) -> list[int]:
        sizes = (size for size in node.shape if not identical(size, 1))
        return [n for n in sizes if known(n) is not None or expression_of(n - 1) not in ones]

    outputs = dict(path.outputs)
    for name, like in usual.outputs.items():
        x = outputs.get(name, like)
        if x.ndim != like.ndim and identical(without_units(x), without_units(like)):
            with builder.nested():
                outputs[name] = builder.node(
                    "reshape", Spec(like.shape, x.dtype), x, shape=like.shape
                )
    return path._replace(outputs=outputs)


def _joined(recorder: Recorder, paths: list[_Path]) -> Nodes:
    """The outputs of whichever path the sizes lead to."""
    ours = list(paths[0].outputs.values())
    alike = [are_alike(ours, list(path.outputs.values())) for path in paths]
    if all(alike):
        return Rewriter(recorder.builder).run(ours)
    others = [path for path, same in zip(paths, alike, strict=True) if not same]
    if len({tuple((k, x.ndim, x.dtype) for k, x in path.outputs.items()) for path in paths}) > 1:
        raise ExportError(
            "The number, rank or dtype of the model's outputs depends on the sizes of its inputs. "
            "Fix those sizes with `input_signature`."
        )

    def is_taken() -> Tensor:
        each = [
            ops.all([ops.sign(recorder.scope.size(x)) == sign for x, sign in signs.items()])
            for signs in (p.conditions.signs for p, same in zip(paths, alike, strict=True) if same)
        ]
        return functools.reduce(ops.logical_or, each)

    builder = recorder.builder
    (condition,) = recorder.nodes(_start(recorder, is_taken)[0])
    then = builder.block((), lambda _: Rewriter(builder).run(ours))
    otherwise = builder.block((), lambda _: _joined(recorder, others))
    specs = []
    for a, b in zip(then.outputs, otherwise.outputs, strict=True):
        sizes = zip(a.shape, b.shape, strict=True)
        varying = recorder.scope.symbol("varying", 1)
        specs.append(Spec(tuple(x if identical(x, y) else varying for x, y in sizes), a.dtype))
    return builder.cond(condition, then, otherwise, specs)

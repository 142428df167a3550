"""The public class, which checks arguments and chains stages."""

import builtins
import glob
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from keraslite import arguments, filesystem
from keraslite.backend import tree
from keraslite.backend.tracebacks import filtered, hide_frames
from keraslite.data import batching, combining, elements, mapping, ordering, origins, specs, values
from keraslite.data.background import AUTOTUNE, Prefetch
from keraslite.data.caching import Cache
from keraslite.data.feeding import DatasetSource
from keraslite.data.passes import Pass
from keraslite.data.stage import ENDLESS, INFINITE_CARDINALITY, Stage
from keraslite.data.values import Element
from keraslite.training.data.adapter import Adapter

T = TypeVar("T")

# In `tf.data` this is the number of cores, and so the order differs between machines.
_DEFAULT_CYCLE = 8


class Dataset:
    """A sequence of elements that are made when they are read. Its methods are those of `tf.data`.

    An element is an array, a number or a string, or tuples and dicts of those. They are NumPy's and
    Python's own types, and also answer `.numpy()`. Each method returns a new dataset.

    >>> squares = Dataset.range(5).map(lambda n: n * n).batch(2)
    >>> [batch.numpy().tolist() for batch in squares]
    [[0, 1], [4, 9], [16]]

    Args:
        stage: What gives the elements. Start with a method such as `from_tensor_slices` instead.

    Common arguments:
        batch_size: The number of elements in a batch.
        drop_remainder: Whether to leave out a last batch that is smaller.
        deterministic: Changes nothing: the order never depends on timing.
        name: Changes nothing.
    """

    # The datasets of a folder have these, and those that are made from them keep the classes.
    # Other datasets have None, which users' type checkers need not make them rule out.
    class_names: list[str] | Any = None
    file_paths: list[str] | Any = None

    def __init__(self, stage: Stage) -> None:
        if not isinstance(stage, Stage):
            raise TypeError("Make a Dataset with Dataset.from_tensor_slices or from_generator.")
        self._keras_stage = stage

    def _keras_source(self, adapter: Adapter, steps: int | None, carries_on: bool) -> DatasetSource:
        return DatasetSource(adapter, self._keras_stage, steps, carries_on)

    def _then(self, kind: Callable[..., Stage], *args: Any) -> "Dataset":
        dataset = Dataset(kind(self._keras_stage, *args))
        dataset.class_names = self.class_names
        return dataset

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> "Dataset":
        """The rows of arrays, which are read in place and so must not be changed meanwhile.

        Args:
            tensors: An array, a list, a frame or a series, or tuples and dicts of those. Or a list
                of datasets, for `interleave` or `flat_map`.
        """
        if isinstance(tensors, list) and tensors and isinstance(tensors[0], Dataset):
            _stages_of(tensors)
            return Dataset(origins.Listed(list(tensors)))
        return Dataset(origins.sliced(tensors))

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> "Dataset":
        """A dataset of one element.

        Args:
            tensors: That element.
        """
        return Dataset(origins.Listed([elements.owned(tensors)]))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Sequence[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> "Dataset":
        """What a generator yields. The signature is optional.

        Args:
            generator: A function that returns an iterable. It is called for each pass.
            output_types: The dtypes to convert to, nested like an element.
            output_shapes: The shapes to require, nested like `output_types`.
            args: The arguments to call `generator` with.
            output_signature: Both of those, as a `TensorSpec` for each array.
        """
        if not callable(generator):
            raise TypeError(
                "`generator` must be a function, so that each pass can start anew; received "
                f"{generator!r:.80}. Pass the function without calling it."
            )
        # Generators that were written for `tf.data` decode their strings.
        given = [values.Text(x) if type(x) is str else x for x in (() if args is None else args)]
        declared = specs.declared(output_signature, output_types, output_shapes)
        return Dataset(origins.Generated(lambda: generator(*given), declared))

    @staticmethod
    def range(*args: int, output_type: Any = "int64", name: str | None = None) -> "Dataset":
        """The numbers of Python's `range`.

        Args:
            *args: `stop`, or `start, stop`, or `start, stop, step`.
            output_type: Their dtype.
        """
        dtype = specs.TensorSpec((), output_type).dtype
        return Dataset(origins.counted(builtins.range(*args), dtype))

    @staticmethod
    def list_files(
        file_pattern: Any,
        shuffle: bool | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """The paths that match a pattern such as "images/*/*.png".

        Args:
            file_pattern: A pattern, or a list of them.
            shuffle: Whether each pass has a new order, as by default. Otherwise they are sorted.
            seed: Decides those orders.
        """
        patterns = _paths(file_pattern)
        paths = sorted({path for x in patterns for path in glob.glob(x, recursive=True)})
        if not paths:
            raise FileNotFoundError(f"No file matches {', '.join(patterns)}.")
        dataset = Dataset.from_tensor_slices(paths)
        return dataset.shuffle(None, seed) if shuffle in (None, True) else dataset

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> "Dataset":
        """One element of each dataset at a time, until the shortest ends.

        Args:
            *args: Several datasets, or one tuple or dict of them. Elements are nested alike.
            datasets: That tuple or dict, given by name.
        """
        given = datasets if datasets is not None else args[0] if len(args) == 1 else args
        leaves, structure = tree.split(tuple(given) if isinstance(given, list) else given)
        return Dataset(combining.Zip(_stages_of(leaves), structure))

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence["Dataset"],
        weights: Sequence[float] | None = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
    ) -> "Dataset":
        """Elements that each come from one of the datasets, chosen at random.

        Args:
            datasets: The datasets.
            weights: How likely each is to be chosen. By default, all are equally likely.
            seed: Decides the choices.
            stop_on_empty_dataset: Whether to end with the first dataset that ends, not the last.
        """
        stages = _stages_of(datasets)
        shares = np.ones(len(stages)) if weights is None else np.array(weights, float)
        if shares.shape != (len(stages),) or not (shares.min() >= 0 and 0 < shares.sum() < np.inf):
            raise ValueError(
                f"`weights` must be {len(stages)} numbers of at least 0, not all of them 0; "
                f"received {weights}."
            )
        return Dataset(combining.Sample(stages, shares, seed, stop_on_empty_dataset))

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """What a function makes of each element.

        Args:
            map_func: Any Python function, or a layer. A tuple is passed as several arguments. A
                list that it returns is a tuple too, unless it holds Python's numbers of one type.
            num_parallel_calls: The number of threads that call it. `AUTOTUNE` uses one for each
                core if the first calls are slow enough to repay that.
        """
        return self._then(mapping.Map, map_func, _threads(num_parallel_calls))

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> "Dataset":
        """The elements that pass a test.

        Args:
            predicate: Takes an element as `map` passes it, and returns whether to keep it.
        """
        return self._then(mapping.Filter, predicate)

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> "Dataset":
        """The elements before the first that fails a test.

        Args:
            predicate: Takes an element as `map` passes it, and returns whether to go on.
        """
        return self._then(mapping.Filter, predicate, True)

    def flat_map(self, map_func: Callable[..., "Dataset"], name: str | None = None) -> "Dataset":
        """The elements of several datasets, one dataset after the other.

        Args:
            map_func: Makes a dataset of each element.
        """
        return self.interleave(map_func, 1)

    def interleave(
        self,
        map_func: Callable[..., "Dataset"],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """The elements of several datasets, which take turns.

        Args:
            map_func: Makes a dataset of each element.
            cycle_length: How many of those are open at once; by default 8, on every machine.
            block_length: How many elements each gives in its turn; by default 1.
            num_parallel_calls: Above 1, or `AUTOTUNE`, each open dataset is read by a thread.
        """
        is_default = cycle_length is None or cycle_length == AUTOTUNE
        cycle = _DEFAULT_CYCLE if is_default else _count("cycle_length", cycle_length)
        block = 1 if block_length is None else _count("block_length", block_length)
        is_parallel = _threads(num_parallel_calls) != 1
        return self._then(mapping.Interleave, map_func, cycle, block, is_parallel)

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> "Dataset":
        """The elements that can be made without an error. A batch keeps its good members.

        Args:
            log_warning: Whether to warn of each element that is left out.
        """
        return self._then(mapping.IgnoreErrors, log_warning)

    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> "Dataset":
        """The elements in a random order.

        Args:
            buffer_size: Each element is drawn from the next so many. None draws from all.
            seed: Decides the orders. By default they follow `utils.set_random_seed`.
            reshuffle_each_iteration: Whether each pass has a new order.
        """
        size = -1 if buffer_size is None else _count("buffer_size", buffer_size, -2)
        if size == 0 and self._keras_stage.length != 0:
            raise ValueError("`buffer_size` must be at least 1; received 0.")
        if size < 0 and self._keras_stage.is_endless:
            raise ValueError("A dataset with no end needs a `buffer_size` to be shuffled.")
        reshuffles = reshuffle_each_iteration in (None, True)
        return self._then(ordering.Shuffle, size if size > 0 else ENDLESS, seed, reshuffles)

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """Consecutive elements, stacked along a new first axis.

        Args:
            num_parallel_calls: Changes nothing: stacking is one copy.
        """
        return self._then(batching.Batch, _count("batch_size", batch_size), drop_remainder)

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> "Dataset":
        """Batches of elements whose shapes differ, padded at the end of each axis.

        Args:
            padded_shapes: The shape for each array, nested like an element. A size of None or -1,
                as by default, is the largest in the batch.
            padding_values: One value to pad with, or one for each array. By default 0 or "".
        """
        size, padding = _count("batch_size", batch_size), (padded_shapes, padding_values)
        return self._then(batching.Batch, size, drop_remainder, padding)

    def unbatch(self, name: str | None = None) -> "Dataset":
        """The rows of each element."""
        return self._then(batching.Unbatch)

    def rebatch(
        self, batch_size: int | Sequence[int], drop_remainder: bool = False, name: str | None = None
    ) -> "Dataset":
        """The same rows in batches of another size.

        Args:
            batch_size: The new size, or a list of sizes to cycle through.
        """
        sizes = [_count("batch_size", size) for size in np.ravel(batch_size).tolist() or [None]]
        return self._then(batching.Rebatch, sizes, drop_remainder)

    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> "Dataset":
        """Sliding windows. In each, every array of the elements has become a dataset.

        Args:
            size: The number of elements in a window.
            shift: The distance between the starts of windows; by default, `size`.
            stride: The distance between the elements of a window.
            drop_remainder: Whether to leave out the last windows, which are smaller.
        """
        counts = _count("size", size), _count("shift", size if shift is None else shift)
        options = _count("stride", stride), drop_remainder
        return self._then(batching.Window, *counts, *options, lambda x: Dataset(origins.Listed(x)))

    def repeat(self, count: int | None = None, name: str | None = None) -> "Dataset":
        """Several passes as one. Each is shuffled and augmented anew.

        Args:
            count: The number of passes. With None or -1 there is no end.
        """
        return self._then(ordering.Repeat, _count_or_all(count))

    def take(self, count: int, name: str | None = None) -> "Dataset":
        """The first elements of the first pass, so that `skip` gives the rest even if shuffled.

        Args:
            count: How many. -1 takes all.
        """
        return self._then(ordering.part, slice(_count_or_all(count)))

    def skip(self, count: int, name: str | None = None) -> "Dataset":
        """The elements that `take` leaves.

        Args:
            count: How many to leave out. -1 leaves out all.
        """
        start = _count_or_all(count)
        return self._then(ordering.part, slice(0) if start is None else slice(start, None))

    def shard(self, num_shards: int, index: int, name: str | None = None) -> "Dataset":
        """Every so many elements of the first pass, so that shards never overlap.

        Args:
            num_shards: The number of shards.
            index: Which of them this is, from 0.
        """
        step, start = _count("num_shards", num_shards), _count("index", index, 0)
        if start >= step:
            raise ValueError(f"`index` must be less than `num_shards`, {step}; received {start}.")
        return self._then(ordering.part, slice(start, None, step))

    def concatenate(self, dataset: "Dataset", name: str | None = None) -> "Dataset":
        """These elements, and then another dataset's.

        Args:
            dataset: The other dataset.
        """
        return self._then(combining.Concatenate, *_stages_of([dataset]))

    def enumerate(self, start: int = 0, name: str | None = None) -> "Dataset":
        """Pairs of a running number and an element.

        Args:
            start: The first number.
        """
        return Dataset.zip(self._numbered(start), self)

    def _numbered(self, start: int) -> "Dataset":
        count = min(len(self._keras_stage.everything), ENDLESS // 2)
        numbers = Dataset.range(start, start + count)
        return numbers.repeat() if self._keras_stage.is_endless else numbers

    def cache(self, filename: filesystem.FilePath = "", name: str | None = None) -> "Dataset":
        """The elements of the first pass, which are made once and then kept.

        Args:
            filename: If given, they are kept on disk in this path's folder, until the program ends.
        """
        return self._then(Cache, filename)

    def prefetch(self, buffer_size: int | None = AUTOTUNE, name: str | None = None) -> "Dataset":
        """The same elements, made by a thread while the earlier ones are being used.

        Args:
            buffer_size: How many to make ahead. `AUTOTUNE` is 10.
        """
        depth = AUTOTUNE if buffer_size is None else _count("buffer_size", buffer_size, AUTOTUNE)
        return self._then(Prefetch, depth)

    def apply(self, transformation_func: Callable[["Dataset"], T]) -> T:
        """What a function makes of the whole dataset.

        Args:
            transformation_func: Takes this dataset.
        """
        return transformation_func(self)

    @filtered
    def reduce(
        self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> Element:
        """One value from all the elements.

        Args:
            initial_state: The value before the first element.
            reduce_func: Takes the value so far and an element, and returns the next value.
        """
        state = initial_state
        for element in self:
            state = reduce_func(state, element)
        return elements.map_leaves(values.for_users, elements.owned(state))

    @filtered
    def get_single_element(self, name: str | None = None) -> Element:
        """The element of a dataset that has exactly one."""
        found = list(self.take(2))
        if len(found) != 1:
            raise ValueError(f"The dataset has {'several elements' if found else 'no element'}.")
        return found[0]

    def cardinality(self) -> values.Count:
        """The number of elements, or else `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
        return values.Count(self._keras_stage.length)

    @property
    @filtered
    def element_spec(self) -> Element:
        """A `TensorSpec` for each array of an element. After `map`, the first element shows it."""
        return self._keras_stage.spec()

    def as_numpy_iterator(self) -> "Elements":
        """An iterator over the elements, as plain NumPy arrays and scalars."""
        return Elements(self._keras_stage, values.as_numpy)

    def __iter__(self) -> "Elements":
        return Elements(self._keras_stage, values.for_users)

    def __len__(self) -> int:
        if (length := self._keras_stage.length) == INFINITE_CARDINALITY:
            raise TypeError("The dataset has no end, and so no length.")
        if length < 0:
            raise TypeError("The dataset's length is unknown. sum(1 for _ in dataset) counts it.")
        return length

    def __bool__(self) -> bool:
        return True

    @filtered
    def __getitem__(self, index: int) -> Element:
        """One element of the first pass."""
        stage, index = self._keras_stage, operator.index(index)
        position = index + len(self) if index < 0 else index
        wanted = stage.everything[position : position + 1] if position >= 0 else builtins.range(0)
        for element in stage.read(Pass.following(()), wanted):
            return elements.map_leaves(values.for_users, element)
        raise IndexError(f"This dataset has no element {index}.")

    def __repr__(self) -> str:
        length = self._keras_stage.length
        count = "endless" if length == INFINITE_CARDINALITY else "an unknown number of"
        return f"<Dataset of {length if length >= 0 else count} elements>"


class Elements(Iterator[Element]):
    """One pass over a dataset. `next` and `get_next` are what TensorFlow's iterators offer."""

    def __init__(self, stage: Stage, convert: Callable[[Any], Any]) -> None:
        self._stream, self._convert = stage.stream(Pass.following(stage.orders)), convert

    def __next__(self) -> Element:
        # This does what `tracebacks.filtered` does, without the cost of another call.
        try:
            return elements.map_leaves(self._convert, next(self._stream))
        except Exception as error:
            hide_frames(error)
            raise

    next = get_next = __next__


class TextLineDataset(Dataset):
    """The lines of UTF-8 text files, without their line breaks.

    Args:
        filenames: A path, or a list or a dataset of paths.
        compression_type: "GZIP" for files that are compressed so.
        buffer_size: Changes nothing.
        num_parallel_reads: How many files take turns to give a line. By default, one.
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        import gzip

        is_packed = arguments.one_of("compression_type", compression_type or None, (None, "gzip"))

        def lines(path: str) -> Iterator[str]:
            with (gzip.open if is_packed else open)(path, "rt", encoding="utf-8-sig") as file:
                try:
                    yield from (line.removesuffix("\n") for line in file)
                except UnicodeDecodeError as error:
                    raise ValueError(f"{path} is not UTF-8 text ({error}).") from None

        if not isinstance(filenames, Dataset):
            filenames = Dataset.from_tensor_slices(_paths(filenames))
        dataset = filenames.interleave(
            lambda path: Dataset.from_generator(lines, args=[path]), num_parallel_reads or 1
        )
        super().__init__(dataset._keras_stage)


def _count(name: str, value: Any, minimum: int = 1) -> int:
    """An integer, which may be the only value of any library's array."""
    is_scalar = getattr(value, "shape", None) == ()
    return arguments.integer(name, np.asarray(value).item() if is_scalar else value, minimum)


def _count_or_all(count: Any) -> int | None:
    return None if count is None or (count := _count("count", count, -1)) == -1 else int(count)


def _threads(count: int | None) -> int:
    if count is None:
        return 1
    return AUTOTUNE if count == AUTOTUNE else _count("num_parallel_calls", count)


def _paths(given: Any) -> list[str]:
    return [filesystem.local_path(path) for path in np.array(given, object, ndmin=1).tolist()]


def _stages_of(datasets: Sequence[Any]) -> list[Stage]:
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise TypeError(f"Expected keraslite Datasets; received {datasets!r:.120}.")
    return [dataset._keras_stage for dataset in datasets]

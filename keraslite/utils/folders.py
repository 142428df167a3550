"""Finding the examples in a folder, labelling them, and splitting them."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keraslite import arguments, console, filesystem
from keraslite.backend import dtypes
from keraslite.data import Dataset
from keraslite.utils.arrays import to_categorical
from keraslite.utils.pipelines import first_order, in_batches

_LABEL_MODES = ("int", "categorical", "binary", None)
_SUBSETS = {
    "training": ["training"],
    "validation": ["validation"],
    "both": ["training", "validation"],
}


@dataclass
class Examples:
    """Files, and their class numbers unless `label_mode` is None."""

    paths: list[str]
    labels: NDArray[Any] | None
    label_mode: str | None
    class_names: list[str] | None

    def _targets(self, labels: NDArray[Any]) -> Any:
        if self.label_mode == "categorical":
            return to_categorical(labels, len(self.class_names or ())).astype("float32")
        return labels[:, None].astype("float32") if self.label_mode == "binary" else labels

    def datasets(
        self,
        read: Callable[[list[str]], NDArray[Any]],
        batch_size: int | None,
        shuffle: bool,
        seed: int | None,
        validation_split: float | None,
        subset: str | None,
        verbose: bool,
    ) -> Any:
        """One dataset, or for `subset="both"` a list of two. `read` loads a batch of files."""
        if verbose:
            classes = f" belonging to {len(self.class_names)} classes" if self.class_names else ""
            console.say(f"Found {len(self.paths)} files{classes}.")
        order = first_order(len(self.paths), shuffle, seed)
        if not validation_split and subset is None:
            return self._dataset(order, read, batch_size, shuffle, seed)
        names = _SUBSETS[arguments.one_of("subset", subset, _SUBSETS)]
        if shuffle and seed is None:
            raise ValueError(
                "With `validation_split` and `shuffle`, give a `seed`: without it the training and "
                "validation subsets could overlap."
            )
        parts = self._split(order, arguments.number("validation_split", validation_split, 0, 1))
        if verbose:
            for name in names:
                console.say(f"Using {len(parts[name])} files for {name}.")
        made = [
            self._dataset(parts[name], read, batch_size, shuffle and name == names[0], seed)
            for name in names
        ]
        return made if len(made) > 1 else made[0]

    def _split(self, order: NDArray[Any], fraction: float) -> dict[str, NDArray[Any]]:
        training, validation = np.split(order, [len(order) - int(fraction * len(order))])
        if not (len(training) and len(validation)):
            raise ValueError(
                f"`validation_split` {fraction} of {len(order)} files leaves {len(training)} for "
                f"training and {len(validation)} for validation."
            )
        if self.labels is not None and self.labels.dtype.kind == "i":
            unseen = np.setdiff1d(self.labels[validation], self.labels[training])
            if unseen.size:
                warnings.warn(
                    f"`validation_split` leaves the labels {unseen[:10].tolist()} out of training. "
                    "Files are sorted by class: pass shuffle=True with a `seed`.",
                    stacklevel=4,
                )
        return {"training": training, "validation": validation}

    def _dataset(
        self,
        chosen: NDArray[Any],
        read: Callable[[list[str]], NDArray[Any]],
        batch_size: int | None,
        shuffle: bool,
        seed: int | None,
    ) -> Dataset:
        def load(numbers: NDArray[Any]) -> Any:
            x = read([self.paths[i] for i in numbers])
            return x if self.labels is None else (x, self._targets(self.labels[numbers]))

        dataset = in_batches(chosen, load, batch_size, shuffle, seed, reads_files=True)
        dataset.class_names = self.class_names
        dataset.file_paths = [self.paths[i] for i in chosen]
        return dataset


def find_examples(
    directory: Any,
    extensions: tuple[str, ...],
    labels: Any,
    label_mode: str | None,
    class_names: Any,
    follow_links: bool,
) -> Examples:
    """The files under `directory`, in sorted order, with a class for each subfolder by default."""
    directory = filesystem.local_path(directory)
    label_mode = arguments.one_of("label_mode", label_mode, _LABEL_MODES)
    if isinstance(labels, str):
        arguments.one_of("labels", labels, ("inferred",))
    labels = None if label_mode is None else labels
    inferred = isinstance(labels, str)
    if class_names is not None and not inferred:
        raise ValueError("`class_names` needs labels='inferred' and a `label_mode`.")
    names = _class_folders(directory, class_names) if inferred else [""]
    groups = [_files(os.path.join(directory, name), extensions, follow_links) for name in names]
    paths = [path for group in groups for path in group]
    if not paths:
        where = "the subfolders of " if inferred else ""
        hint = " For files that have no class folders, pass labels=None." if inferred else ""
        raise ValueError(f"No {', '.join(extensions)} files found in {where}{directory}.{hint}")
    if labels is None:
        return Examples(paths, None, None, None)
    if inferred:
        values = np.repeat(np.arange(len(names), dtype="int32"), list(map(len, groups)))
    else:
        values = dtypes.to_array(labels)
        if len(values) != len(paths):
            raise ValueError(
                f"There are {len(values)} `labels` for {len(paths)} files in {directory}."
            )
        names = [str(label) for label in np.unique(values)]
    if label_mode == "binary" and len(names) != 2:
        raise ValueError(f"label_mode='binary' needs exactly 2 classes, but found {names}.")
    if label_mode != "int" and not np.isin(values, np.arange(len(names))).all():
        raise ValueError(
            f"With label_mode={label_mode!r}, the {len(names)} `labels` must be 0 to "
            f"{len(names) - 1}; received {names[:20]}."
        )
    return Examples(paths, values, label_mode, names)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _class_folders(directory: str, wanted: Any) -> list[str]:
    with os.scandir(directory) as entries:
        found = sorted(item.name for item in entries if item.is_dir() and not _is_hidden(item.name))
    if wanted is None:
        return found
    if len(set(wanted) & set(found)) != len(wanted):
        raise ValueError(
            f"`class_names` must be different subfolders of {directory}, which has {found}; "
            f"received {wanted}."
        )
    return list(wanted)


def _files(folder: str, extensions: tuple[str, ...], follow_links: bool) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    found, visited = [], set()
    for root, subfolders, names in os.walk(folder, onerror=fail, followlinks=follow_links):
        real = os.path.realpath(root)
        if real in visited:  # A link can lead back to a folder above it.
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not _is_hidden(name))
        found += [(root, n) for n in names if n.lower().endswith(extensions) and not _is_hidden(n)]
    return [os.path.join(root, name) for root, name in sorted(found)]

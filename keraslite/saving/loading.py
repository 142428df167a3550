"""Loading a model, or only its weights, from any kind of file that keraslite reads."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keraslite import filesystem
from keraslite.optimizers import Optimizer
from keraslite.saving import (
    adapters,
    api,
    archive,
    configs,
    files,
    guards,
    hdf5,
    optimizer_layouts,
    optimizer_state,
    paths,
    releases,
    resume,
    weights,
)
from keraslite.saving.keras2.models import read_model
from keraslite.saving.keras2.training import match_optimizer as match_keras2_optimizer
from keraslite.saving.plans import Plan


class Source:
    """The parts of an open file. Its kind is told from its contents, whatever its name."""

    def __init__(self, place: Any, cleanup: contextlib.ExitStack) -> None:
        self.config: bytes | None = None
        self.assets: weights.Assets | None = None
        # The release of Keras that wrote the file. None if keraslite did, or if it does not say.
        self.keras_version: str | None = None
        self.release = guards.keras_release(guards.KERAS_VERSION)
        if not files.is_stream(place) and Path(place).is_dir():
            self._open_folder(Path(place), cleanup)
        else:
            self._open_file(place, cleanup)
        cleanup.callback(self.store.close)
        self.extra = resume.read(self.store)

    def _open_file(self, place: Any, cleanup: contextlib.ExitStack) -> None:
        stream = cleanup.enter_context(files.reading(place))
        start = files.read_at(stream, 0, len(hdf5.SIGNATURE))
        if not start:
            raise guards.truncated("it is empty")
        if hdf5.SIGNATURE.startswith(start):
            self.store = hdf5.Store(stream)
        elif archive.SIGNATURE.startswith(start[:4]):
            packed = archive.Archive(stream, place, cleanup)
            self._read_metadata(packed.read(archive.METADATA))
            self.config, self.assets = packed.read(archive.CONFIG), packed.assets
            self.store = hdf5.Store(packed.weights(), packed.size)
        else:
            raise guards.ModelFileError(
                f"It is not a model file, or its start is damaged: it begins with {start!r}, "
                "which is neither a zip archive (`.keras`) nor HDF5 (`.h5`)."
            )

    def _open_folder(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        """An unzipped `.keras` file."""
        if not (folder / archive.CONFIG).exists():
            raise guards.ModelFileError(
                f"It is a directory without {archive.CONFIG}. keraslite does not read "
                "TensorFlow's SavedModel format; save such a model again as `.h5` or `.keras`."
            )
        if any(path.is_symlink() for path in folder.rglob("*")):
            raise guards.unsafe("a symbolic link")
        metadata, config, stream = (
            cleanup.enter_context(files.reading(folder / name))
            for name in (archive.METADATA, archive.CONFIG, archive.WEIGHTS)
        )
        self._read_metadata(metadata.read(guards.MAX_CONFIG_BYTES + 1))
        self.config = config.read(guards.MAX_CONFIG_BYTES + 1)
        self.assets = lambda path, on_disk: str(folder / archive.ASSETS / path)
        self.store = hdf5.Store(stream)

    def _read_metadata(self, text: bytes) -> None:
        metadata = configs.parse(text, "metadata")
        guards.check_format_version(metadata.get("keraslite_format_version", 0))
        self.release = guards.keras_release(metadata["keras_version"])
        if "keraslite_format_version" not in metadata:
            self.keras_version = metadata["keras_version"]

    def model(self, compile: bool) -> Any:
        """The saved model, with its weights."""
        with configs.unallocated_weights(self.store.value_count) as loaded:
            if self.config is None:
                model, plan = read_model(self.store, compile)
            else:
                model = releases.rebuild(configs.parse(self.config), self.keras_version, compile)
                adapters.prepare(model, self.extra)
                plan = self.plan(model, resuming=True)
            # A model that was saved in the middle of its first build has weights, all untrained,
            # which its config does not make yet.
            half_built = "" in self.extra.get("unbuilt", ()) and not api.is_built(model)
            loaded |= plan.apply(skip_mismatch=half_built)
        return model

    def plan(self, model: Any, resuming: bool = False, skip: Any = ()) -> Plan:
        """How the file's weights go into `model`. `resuming` says that it is the saved model."""
        plan, owners = Plan(self.store), paths.walk(model, skip=skip)
        if resuming:
            resume.match_states(plan, owners, self.extra)
        unbuilt = self.extra.get("unbuilt", ()) if resuming else ()
        for path, saved in weights.match(plan, model, owners, self.assets, unbuilt).items():
            self._match_optimizer(plan, model, path, owners[path], saved, resuming)
        resume.match(plan, model, owners, self.extra)
        return plan

    def _match_optimizer(
        self,
        plan: Plan,
        model: Any,
        path: str,
        optimizer: Optimizer,
        saved: list[hdf5.Stored],
        resuming: bool,
    ) -> None:
        if self.release < (3,):
            trained = optimizer_state.trained_by(optimizer, model)
            match_keras2_optimizer(plan, optimizer, trained, saved)
            return
        if resume.GROUP not in self.store:
            version = self.keras_version
            saved = optimizer_layouts.in_todays_order(plan, model, optimizer, path, saved, version)
        positions = self.extra.get("optimizers", {}).get(path)
        about = self.extra.get("optimizer_details", {}).get(path, {})
        optimizer_state.match(plan, model, optimizer, saved, positions, about, resuming)


@contextlib.contextmanager
def opened(place: Any) -> Iterator[Source]:
    """Open a file. What goes wrong with its contents, here or in the block, names the file."""
    place = place if files.is_stream(place) else filesystem.local_path(place)
    label = "the model" if files.is_stream(place) else repr(str(place))
    with named_errors(label), contextlib.ExitStack() as cleanup:
        source = Source(place, cleanup)
        try:
            yield source
        except (ValueError, TypeError, NotImplementedError) as error:
            if source.release <= guards.keras_release(guards.KERAS_VERSION):
                raise
            theirs = ".".join(map(str, source.release))
            raise guards.ModelFileError(
                f"It may be too new: Keras {theirs} wrote it, and this keraslite "
                f"follows Keras {guards.KERAS_VERSION}. {error}"
            ) from error


@contextlib.contextmanager
def named_errors(label: str) -> Iterator[None]:
    try:
        yield
    except guards.MissingFileError:
        raise  # It is a ValueError too, and already names the file.
    except (ValueError, NotImplementedError) as error:
        raise guards.ModelFileError(f"Cannot load {label}. {error}") from error
    except MemoryError as error:
        raise guards.ModelFileError(f"Cannot load {label}. It is too large: {error}") from error
    except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise guards.ModelFileError(
            f"Cannot load {label}. Its contents are damaged, or do not fit the classes that they "
            f"name: {type(error).__name__}: {error}"
        ) from error

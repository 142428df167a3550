"""Loading a model, or only its weights, from any kind of file that keraslite reads."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keraslite.saving import archive, configs, files, guards, hdf5, paths, releases, resume, weights
from keraslite.saving.keras2.models import read_model
from keraslite.saving.keras2.training import match_optimizer as match_keras2_optimizer
from keraslite.saving.plans import Plan


class Source:
    """The parts of an open file. Its kind is told from its contents, whatever its name."""

    def __init__(self, place: Any, cleanup: contextlib.ExitStack) -> None:
        self.config: bytes | None = None
        self.assets: Path | None = None
        self.keras_version = guards.KERAS_VERSION
        if not files.is_stream(place) and Path(place).is_dir():
            self._open_folder(Path(place), cleanup)
        else:
            self._open_file(cleanup.enter_context(files.reading(place)), cleanup)
        cleanup.callback(self.store.close)
        self.extra = resume.read(self.store)

    def _open_file(self, stream: Any, cleanup: contextlib.ExitStack) -> None:
        start = files.read_at(stream, 0, len(hdf5.SIGNATURE))
        if not start:
            raise guards.truncated("it is empty")
        if hdf5.SIGNATURE.startswith(start):
            self.store = hdf5.Store(stream)
        elif archive.SIGNATURE.startswith(start[:4]):
            packed = archive.Archive(stream, cleanup)
            self._read_metadata(packed.read(archive.METADATA))
            self.config, self.assets = packed.read(archive.CONFIG), packed.assets()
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
        self.config, self.assets = config.read(guards.MAX_CONFIG_BYTES + 1), folder / archive.ASSETS
        self.store = hdf5.Store(stream)

    def _read_metadata(self, text: bytes) -> None:
        metadata = configs.parse(text, "metadata")
        guards.check_format_version(metadata.get("keraslite_format_version", 0))
        self.keras_version = metadata["keras_version"]
        guards.keras_release(self.keras_version)

    def model(self, compile: bool) -> Any:
        """The saved model, with its weights."""
        with configs.unallocated_weights(self.store.value_count) as loaded:
            if self.config is None:
                model, plan = read_model(self.store, compile)
            else:
                model = releases.rebuild(configs.parse(self.config), self.keras_version, compile)
                plan = self.plan(model, resuming=True)
            loaded |= plan.apply()
        return model

    def plan(self, model: Any, resuming: bool = False, skip: Any = ()) -> Plan:
        """How the file's weights go into `model`. `resuming` says that it is the saved model."""
        plan, owners = Plan(self.store), paths.walk(model, skip=skip)

        def match_optimizer(path: str, optimizer: Any, saved: list[hdf5.Stored]) -> None:
            if guards.keras_release(self.keras_version) < (3,):
                match_keras2_optimizer(plan, optimizer, weights.trained_by(optimizer, model), saved)
                return
            is_main = optimizer is getattr(model, "optimizer", None)
            if resuming and is_main and len(saved) > 2:
                optimizer.build(model.trainable_variables)
            known = resuming and resume.optimizer_variables(optimizer, path, model, self.extra)
            plan.add_optimizer(optimizer, known or weights.variables_of(optimizer, model), saved)

        if resuming:
            resume.match_states(plan, owners, self.extra)
        weights.match(plan, model, owners, self.assets, match_optimizer)
        resume.match(plan, model, owners, self.extra)
        return plan


@contextlib.contextmanager
def opened(place: Any) -> Iterator[Source]:
    """Open a file. What goes wrong with its contents, here or in the block, names the file."""
    label = "the model" if files.is_stream(place) else repr(str(place))
    with named_errors(label), contextlib.ExitStack() as cleanup:
        source = Source(place, cleanup)
        try:
            yield source
        except (ValueError, TypeError, NotImplementedError) as error:
            theirs, ours = map(guards.keras_release, (source.keras_version, guards.KERAS_VERSION))
            if theirs <= ours:
                raise
            raise guards.ModelFileError(
                f"It may be too new: Keras {source.keras_version} wrote it, and this keraslite "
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

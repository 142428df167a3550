"""The files of a checkpoint, in a folder or on the Hugging Face Hub."""

import contextlib
import json
import os
import re
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, TypeAlias

from keraslite.pretrained.extras import library

# A JSON object, as the config files hold.
Config: TypeAlias = dict[str, Any]

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_downloading = threading.Lock()


class Repository(ABC):
    """Gives files by their paths within the checkpoint."""

    @abstractmethod
    def _locate(self, name: str) -> Path | None: ...

    def find(self, name: str) -> Path | None:
        """Where the file is on this machine, or None if the checkpoint has no such file."""
        # Some names come from the checkpoint's own files. A Windows path takes both slashes.
        path = PureWindowsPath(name)
        if path.anchor or ".." in path.parts:
            raise ValueError(f"It names the file {name!r}, which is outside the checkpoint.")
        return self._locate(path.as_posix())

    def label(self, name: str) -> str:
        """The file's path from the top of the checkpoint, for messages."""
        return name

    def absence(self, name: str, advice: str = "") -> Exception:
        """The error for a file that is needed and was not found."""
        return ValueError(f"It has no {name}. {advice}".strip())

    def require(self, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise self.absence(name)
        return path

    def text(self, name: str) -> str:
        try:
            return self.require(name).read_text("utf-8")
        except UnicodeDecodeError as error:
            raise ValueError(
                f"Its {self.label(name)} is damaged: it is not UTF-8 ({error})."
            ) from error

    def json(self, name: str, kind: type = dict) -> Any:
        """The contents of a JSON file, which must be of this `kind`."""
        try:
            data = json.loads(self.text(name))
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(
                f"Its {self.label(name)} is damaged: it is not valid JSON ({error})."
            ) from error
        if not isinstance(data, kind):
            raise ValueError(f"Its {self.label(name)} is damaged: it holds no {kind.__name__}.")
        return data

    def settings(self, name: str) -> Config:
        """The contents of a JSON file that a checkpoint may do without."""
        return dict(self.json(name)) if self.find(name) else {}

    def within(self, folder: str) -> "Repository":
        return Subfolder(self, folder) if folder else self


class Subfolder(Repository):
    def __init__(self, parent: Repository, folder: str) -> None:
        self.parent, self.folder = parent, folder

    def _locate(self, name: str) -> Path | None:
        return self.parent.find(self.label(name))

    def label(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def absence(self, name: str, advice: str = "") -> Exception:
        return self.parent.absence(self.label(name), advice)


class Folder(Repository):
    def __init__(self, path: Path) -> None:
        self.path = path

    def _locate(self, name: str) -> Path | None:
        return self.path / name if (self.path / name).is_file() else None


class Hub(Repository):
    """One commit of a repository, through the cache that all of Hugging Face's libraries share."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name, self.revision = name, revision
        self._hub = library("huggingface_hub")
        self._errors = library("huggingface_hub.errors")
        # The first file that is found fixes the commit, so that no two files disagree.
        self._commit: str | None = None
        self._found: dict[str, Path | None] = {}
        self._unreachable: BaseException | None = None

    def _locate(self, name: str) -> Path | None:
        if name not in self._found:
            path = self._found[name] = self._cached_or_downloaded(name)
            if path and not self._commit:
                self._commit = path.parents[name.count("/")].name
        return self._found[name]

    def absence(self, name: str, advice: str = "") -> Exception:
        if self._unreachable:
            return ConnectionError(f"{self._not_cached(name)}: {self._unreachable}")
        return super().absence(name, advice) if self._commit else self._unknown()

    def _not_cached(self, name: str) -> str:
        return f"{name} of {self.name!r} is not in the cache, and the hub cannot be reached"

    def _unknown(self) -> Exception:
        return FileNotFoundError(
            f"{self.name!r} is neither a folder nor a model with a config.json that the hub lets "
            "you read. For a private or gated model, log in with `hf auth login` or set HF_TOKEN."
        )

    def _cached_or_downloaded(self, name: str) -> Path | None:
        # Only the hub knows where a branch that was asked for by name stands now.
        if self._commit or not self.revision:
            cached = self._hub.try_to_load_from_cache(self.name, name, revision=self._commit)
            if cached is not None:
                # The cache also remembers which files a commit lacks.
                return Path(cached) if isinstance(cached, str) else None
        if self._commit and not self.revision and self._note_of_absence(name).exists():
            return None
        if self._unreachable is None:
            try:
                return self._download(name)
            except self._errors.LocalEntryNotFoundError as error:
                self._unreachable = error.__cause__ or error
        if self._commit is None:
            raise self.absence(name)
        warnings.warn(f"{self._not_cached(name)}. It is taken not to exist.", stacklevel=2)
        return None

    def _download(self, name: str) -> Path | None:
        revision = self._commit or self.revision
        try:
            with _without_telemetry():
                fetch = self._hub.hf_hub_download
                return Path(fetch(self.name, name, revision=revision, tqdm_class=_progress_bar()))
        except self._errors.RemoteEntryNotFoundError:
            return None
        except self._errors.RevisionNotFoundError as error:
            raise FileNotFoundError(f"{self.name!r} has no revision {revision!r}.") from error
        except self._errors.RepositoryNotFoundError as error:
            raise self._unknown() from error
        except self._errors.LocalEntryNotFoundError as error:
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) != 404:
                raise
        # A mirror may answer with a bare 404, which the client neither understands nor remembers.
        if self._commit:
            with contextlib.suppress(OSError):
                self._note_of_absence(name).parent.mkdir(parents=True, exist_ok=True)
                self._note_of_absence(name).touch()
        return None

    def _note_of_absence(self, name: str) -> Path:
        """It lies in the folder that the client keeps for other libraries' files."""
        assets = library("huggingface_hub.constants").HF_ASSETS_CACHE
        return Path(assets, "keraslite", "absent", self.name, str(self._commit), name)


def _progress_bar() -> type:
    """The client's bar, shown outside terminals too. The user's settings may still hide it."""
    usual: Any = library("huggingface_hub.utils").tqdm

    def start(self: object, *args: object, **options: object) -> None:
        usual.__init__(self, *args, **options | {"disable": False, "mininterval": 0.5})

    return type("ProgressBar", (usual,), {"__init__": start})


@contextlib.contextmanager
def _without_telemetry() -> Iterator[None]:
    """The client has no argument for this, so its setting is changed for one download."""
    constants = library("huggingface_hub.constants")
    with _downloading:
        before = constants.HF_HUB_DISABLE_TELEMETRY
        vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = True
        try:
            yield
        finally:
            vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = before


def open_repository(name_or_folder: str | os.PathLike[str], revision: str | None) -> Repository:
    """The folder of this path if there is one, and otherwise the hub's model of this name."""
    path = Path(name_or_folder).expanduser()
    if name_or_folder and path.is_dir():
        if revision is not None:
            raise ValueError(
                f"`revision` is for a model on the hub, but {str(path)!r} is a folder."
            )
        return Folder(path)
    if path.is_file():
        raise NotADirectoryError(f"{str(path)!r} is a file. Give the folder that has config.json.")
    if not (isinstance(name_or_folder, str) and _HUB_NAME.fullmatch(name_or_folder)):
        raise FileNotFoundError(
            f"{str(name_or_folder)!r} is neither a folder nor a name on the hub, such as "
            "'google-bert/bert-base-uncased'."
        )
    return Hub(name_or_folder, revision)

"""The pickled batches in which CIFAR-10 and CIFAR-100 are published."""

from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import numpy as np

from keraslite.backend.settings import image_data_format
from keraslite.datasets import sources


class Cifar(NamedTuple):
    """One of the two data sets: its archive, and the batch files within it."""

    archive: str
    checksum: str
    cached_as: str
    train: tuple[str, ...]
    test: str

    def load(self, labels: str, folder: sources.Location | None) -> sources.Splits:
        names = (*self.train, self.test)
        if folder is None:
            cached = sources.download(self.archive, self.checksum, self.cached_as)
            batches = _read_archive(cached, names, labels)
        elif sources.find(folder, self.test):
            batches = [_read_file(sources.require(folder, name), labels) for name in names]
        else:
            batches = _read_archive(sources.require(folder, self.archive), names, labels)
        return _joined(batches[:-1]), _joined(batches[-1:])


def _read_archive(path: Path, names: tuple[str, ...], labels: str) -> list[sources.Pair]:
    import tarfile

    found = {}
    with sources.reading(path) as file, tarfile.open(fileobj=file) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if name in names and (content := archive.extractfile(member)):
                found[name] = _read_batch(content, labels)
        return [found[name] for name in names]


def _read_file(path: Path, labels: str) -> sources.Pair:
    with sources.reading(path) as file:
        return _read_batch(file, labels)


def _read_batch(file: IO[bytes], labels: str) -> sources.Pair:
    entries = sources.unpickle_arrays(file).items()
    batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in entries}
    y = np.reshape(batch[labels], (-1, 1))
    return batch["data"].reshape(len(y), 3, 32, 32), y


def _joined(batches: list[sources.Pair]) -> sources.Pair:
    x, y = map(np.concatenate, zip(*batches, strict=True))
    if image_data_format() == "channels_last":
        x = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    return x, y

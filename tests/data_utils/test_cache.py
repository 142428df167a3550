"""The download cache as a guest: in any home, under any umask."""

import functools
import io
import os
import stat
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from keraslite.backend import settings
from keraslite.utils import get_file

pwd = pytest.importorskip("pwd", reason="these tests are about POSIX's homes and permissions")


@pytest.fixture
def origin(tmp_path, monkeypatch):
    """The URL of a small file. HOME and the temporary folder are empty, and KERAS_HOME is unset."""
    for name in ("home", "tmp"):
        (tmp_path / name).mkdir()
    monkeypatch.delenv("KERAS_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("real")
    return (tmp_path / "a.txt").as_uri()


def deny(monkeypatch, folder, *functions):
    """Makes these functions of `os` fail within `folder`. Permissions would not stop root."""

    def denied(real, path, *args, **kwargs):
        if str(path).startswith(f"{folder}/"):
            raise PermissionError(13, "Permission denied", str(path))
        return real(path, *args, **kwargs)

    for name in functions:
        monkeypatch.setattr(os, name, functools.partial(denied, getattr(os, name)))


def private_folder(tmp_path):
    return tmp_path / "tmp" / f"keraslite-{os.geteuid()}"


@pytest.mark.parametrize("home", ["unset", "absent", "a file", "closed"])
def test_without_a_usable_home(origin, tmp_path, monkeypatch, home):
    if home == "unset":
        monkeypatch.delenv("HOME")
        monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    elif home == "closed":
        deny(monkeypatch, tmp_path / "home", "stat", "mkdir", "open")
    else:
        monkeypatch.setenv("HOME", str(tmp_path / ("absent" if home == "absent" else "a.txt")))
    assert settings.config_file.__wrapped__() == {}
    path = Path(get_file(origin=origin))
    assert (path, path.read_text()) == (private_folder(tmp_path) / "datasets/a.txt", "real")
    assert stat.S_IMODE(private_folder(tmp_path).stat().st_mode) == 0o700
    assert sorted(os.listdir(tmp_path)) == ["a.txt", "home", "tmp"]


def test_a_read_only_home_still_gives_the_files_that_it_has(origin, tmp_path, monkeypatch):
    cached = get_file(origin=origin)
    assert cached == str(tmp_path / "home/.keras/datasets/a.txt")
    deny(monkeypatch, tmp_path / "home", "mkdir", "open")
    assert get_file(origin=origin) == cached
    assert Path(get_file("b.txt", origin)).is_relative_to(private_folder(tmp_path))


def test_a_named_folder_is_never_replaced_by_another(origin, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "a.txt"))
    with pytest.raises(OSError, match="KERAS_HOME"):
        get_file(origin=origin)


@pytest.mark.parametrize("flaw", ["open to all", "a link", "another user's"])
def test_a_temporary_folder_that_others_could_fill_is_not_used(origin, tmp_path, monkeypatch, flaw):
    monkeypatch.setenv("HOME", str(tmp_path / "absent"))
    if flaw == "another user's":
        other = os.geteuid() + 1
        monkeypatch.setattr(os, "geteuid", lambda: other)
    folder = tmp_path / "elsewhere" if flaw == "a link" else private_folder(tmp_path)
    (folder / "datasets").mkdir(parents=True)
    (folder / "datasets/a.txt").write_text("planted")
    folder.chmod(0o777 if flaw == "open to all" else 0o700)
    if flaw == "a link":
        private_folder(tmp_path).symlink_to(folder)
    path = get_file(origin=origin)
    assert (Path(path).read_text(), get_file(origin=origin)) == ("real", path)


@pytest.mark.parametrize("umask", [0o002, 0o077])
def test_files_and_folders_follow_the_umask(origin, tmp_path, umask):
    with tarfile.open("t", "w") as tar, zipfile.ZipFile("z", "w") as zipped:
        for name, mode in {"d": 0o700, "d/secret": 0o600, "d/plain": 0o644, "d/run": 0o755}.items():
            member = tarfile.TarInfo(name)
            member.mode, member.type = mode, tarfile.DIRTYPE if name == "d" else tarfile.REGTYPE
            tar.addfile(member, io.BytesIO())
        zipped.writestr("d/plain", "")
    before = os.umask(umask)
    try:
        for name in "tz":
            get_file(origin=(tmp_path / name).as_uri(), extract=True)
    finally:
        os.umask(before)
    made = list((tmp_path / "home").rglob("*"))
    assert len(made) == 12
    for path in made:
        full = 0o777 if path.is_dir() or path.name == "run" else 0o666
        assert path.stat().st_mode & 0o777 == full & ~umask, path

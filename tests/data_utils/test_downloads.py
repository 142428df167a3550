import hashlib
import io
import tarfile
import zipfile
from pathlib import Path

import pytest

from keraslite.utils import get_file


def write_tar(path, *members):
    with tarfile.open(path, "w:gz") as archive:
        for name, link in members:
            member = tarfile.TarInfo(name)
            if link:
                member.type, member.linkname = tarfile.SYMTYPE, link
            archive.addfile(member, io.BytesIO())


def write_zip(path, *members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, _ in members:
            archive.writestr(name, "")


@pytest.mark.parametrize("algorithm", ["sha256", "md5"])
def test_a_file_is_downloaded_once_and_again_if_damaged(server, algorithm, capsys):
    (server.folder / "a.txt").write_bytes(b"content")
    digest = hashlib.new(algorithm, b"content").hexdigest().upper()
    for _ in range(2):
        path = Path(get_file(origin=server.url + "a.txt?v=1", file_hash=digest))
    assert (path, len(server.requests)) == (server.cache / "a.txt", 1)
    assert "7/7 bytes" in capsys.readouterr().err
    path.write_bytes(b"cont")
    get_file("a.txt", server.url + "a.txt", file_hash=digest)
    assert path.read_bytes() == b"content"


def test_a_failed_download_leaves_the_cache_as_it_was(server):
    (server.folder / "a").write_text("old")
    path = Path(get_file("a", server.url + "a"))
    (server.folder / "a").write_text("new")
    with pytest.raises(ValueError, match="hash"):
        get_file("a", server.url + "a", file_hash="0" * 64)
    for name in ("absent", "cut-short"):
        with pytest.raises(OSError) as raised:
            get_file("a", server.url + name, force_download=True)
        assert f"Download {server.url}{name} by other means and save it as {path}" in str(
            raised.value
        )
    assert (list(server.cache.iterdir()), path.read_text()) == ([path], "old")
    get_file("a", server.url + "a", force_download=True)
    assert path.read_text() == "new"


@pytest.mark.parametrize("write", [write_tar, write_zip])
@pytest.mark.parametrize("fname", [None, "pack", "pack.v1.bin"])
def test_archives_go_where_keras_puts_them(tmp_path, write, fname):
    import keras

    write(tmp_path / "data.bin", ("inner/file.txt", None))
    listings = []
    for name, get in (("ours", get_file), ("theirs", keras.utils.get_file)):
        (cache := tmp_path / name).mkdir()
        result = get(fname, (tmp_path / "data.bin").as_uri(), extract=True, cache_dir=cache)
        assert Path(result, "inner/file.txt").is_file()
        listings.append(
            [path.relative_to(cache) for path in (Path(result), *sorted(cache.rglob("*")))]
        )
    assert listings[0] == listings[1]


@pytest.mark.parametrize(
    ("write", "name", "link"),
    [(write_zip, "../escaped", None), (write_tar, "../escaped", None), (write_tar, "up", "..")],
)
def test_an_archive_that_reaches_outside_its_folder_is_not_unpacked(server, write, name, link):
    write(server.folder / "pack", ("first", None), (name, link))
    with pytest.raises(ValueError, match="outside"):
        get_file("pack", server.url + "pack", extract=True)
    assert [path.name for path in server.cache.rglob("*")] == ["pack_archive"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fname": "../a"}, "bare file name"),
        ({"extract": True}, "not a tar or zip archive"),
        ({"hash_algorithm": "crc"}, "hash_algorithm"),
    ],
)
def test_mistakes(server, options, message):
    (server.folder / "a").write_text("text")
    with pytest.raises(ValueError, match=message):
        get_file(origin=server.url + "a", **options)


def test_a_url_may_hold_spaces_any_letters_and_a_login(server):
    (server.folder / "мой файл.txt").write_text("content")
    url = server.url.replace("//", "//ann:p%40ss@") + "мой файл.txt"
    assert Path(get_file("a", url)).read_text() == "content"
    assert server.logins == ["Basic YW5uOnBAc3M="]


@pytest.mark.parametrize("encoding", ["ascii", None])
def test_the_bar_on_an_ascii_console_or_none(server, monkeypatch, encoding):
    (server.folder / "a").write_text("content")
    stream = encoding and io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(f"sys.{name}", stream)
    assert Path(get_file("a", server.url + "a")).read_text() == "content"
    assert stream is None or b"7/7 bytes" in stream.buffer.getvalue()

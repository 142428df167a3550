from types import SimpleNamespace

import pytest

from keraslite.applications import published
from tests.applications import oracle


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    """An empty cache, and a server on loopback in place of the host of the published files."""
    folder = tmp_path / "served"
    folder.mkdir()
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "home"))
    with oracle.serving(folder) as (url, requests):
        real = published.HOST
        monkeypatch.setattr(published, "HOST", url)
        cache = tmp_path / "home" / "models"
        yield SimpleNamespace(url=url, real=real, folder=folder, requests=requests, cache=cache)

"""Loading by name: from a stand-in for the hub on loopback, and from the hub where it answers."""

import hashlib
import http.server
import json
import threading

import numpy as np
import pytest

from keraslite import pretrained
from tests.pretrained.samples import CHECKPOINTS, REAL_IMAGES, REAL_TEXTS, TEXTS, photos
from tests.pretrained.support import assert_close, expected
from tests.support import run_python

COMMIT = "a" * 40
# The client reads its settings on import, so each session with the stand-in is a new process.
SESSION = """
import json, sys, warnings
from huggingface_hub import constants
from keraslite import pretrained
for name, revision in json.loads(sys.argv[1]):
    with warnings.catch_warnings(record=True) as caught:
        try:
            found = pretrained.load(name, revision=revision)(json.loads(sys.argv[2])).tolist()
        except Exception as error:
            found = f"{type(error).__name__}: {error}"
    print(json.dumps([found, [str(x.message) for x in caught]]))
assert not constants.HF_HUB_DISABLE_TELEMETRY
"""


class StandIn(http.server.BaseHTTPRequestHandler):
    """Serves each tiny checkpoint as `tiny/<name>`, and with bare 404s as `mirror/<name>`."""

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers["user-agent"]))
        _, owner, name, _, revision, file = [*self.path.split("/", 5), "", "", ""][:6]
        path, body, problem = CHECKPOINTS / name / file, b"", None
        if not (CHECKPOINTS / name).is_dir():
            problem = "RepoNotFound"
        elif revision not in ("main", COMMIT):
            problem = "RevisionNotFound"
        elif not path.is_file():
            problem = "EntryNotFound"
        else:
            body = path.read_bytes()
        self.send_response(404 if problem else 200)
        if owner == "tiny" or not problem:
            self.send_header(*("X-Error-Code", problem) if problem else ("ETag", _etag(body)))
            self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


def _etag(body):
    return f'"{hashlib.sha256(body).hexdigest()}"'


@pytest.fixture
def hub(tmp_path):
    """Gives `session(loads)`, which returns the results, the requests and what went to stderr."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    settings = dict.fromkeys(
        "HF_TOKEN HF_HUB_CACHE HF_HUB_OFFLINE HF_HUB_DISABLE_TELEMETRY DISABLE_TELEMETRY "  # noqa: SIM905
        "DO_NOT_TRACK HF_ASSETS_CACHE HF_HUB_DISABLE_PROGRESS_BARS".split()
    )
    settings |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": tmp_path}
    settings |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}

    def session(loads, **changes):
        server.requests = []
        done = run_python("-c", SESSION, json.dumps(loads), json.dumps(TEXTS), **settings | changes)
        return list(map(json.loads, done.stdout.splitlines())), server.requests, done.stderr

    yield session
    server.shutdown()
    server.server_close()


def test_a_download_shows_progress_and_is_then_used_without_the_network(hub, tmp_path):
    loads = [("tiny/sentence", None), ("tiny/distilbert_classifier", None)]
    loads.append(("mirror/roberta_classifier", None))
    first, requests, shown = hub(loads)
    assert_close(first[0][0], expected("sentence")["top"])
    assert_close(first[2][0], expected("roberta_classifier")["top"])
    assert not any(caught for _, caught in first)
    assert "model.safetensors" in shown
    assert all("/resolve/" in path for _, path, _ in requests)
    assert not any("torch" in agent or "agent/" in agent for _, _, agent in requests)
    assert not any("expected.npz" in path for _, path, _ in requests)
    # The first file of each model fixes the commit of the others.
    assert {path.split("/", 5)[5] for _, path, _ in requests if "/main/" in path} == {"config.json"}

    again, requests, shown = hub([*loads, ("tiny/sentence", COMMIT), ("tiny/sentence", "main")])
    assert again == [*first, first[0], first[0]]
    assert [request[:2] for request in requests] == [
        ("HEAD", "/tiny/sentence/resolve/main/config.json")
    ]
    assert "safetensors" not in shown

    # Another library leaves no note of a file that it never asked for.
    next(tmp_path.rglob(f"*distilbert*/.no_exist/{COMMIT}/modules.json")).unlink()
    offline, requests, _ = hub([loads[1], ("tiny/vit", None)], HF_HUB_OFFLINE=1)
    assert offline[0][0] == first[1][0]
    assert "modules.json of 'tiny/distilbert_classifier' is not in the cache" in offline[0][1][0]
    assert offline[1][0].startswith(
        "ConnectionError: config.json of 'tiny/vit' is not in the cache"
    )
    assert not requests


def test_an_unknown_name_or_revision_says_so(hub):
    loads = [("tiny/absent", None), ("mirror/absent", None), ("tiny/sentence", "v2")]
    (name, mirrored, revision), _, _ = hub(loads)
    assert mirrored[0].startswith("FileNotFoundError: 'mirror/absent' is neither a folder nor")
    assert name[0].startswith("FileNotFoundError: 'tiny/absent' is neither a folder nor a model")
    assert revision[0] == "FileNotFoundError: 'tiny/sentence' has no revision 'v2'."


def published(name):
    try:
        return pretrained.load(name)
    except OSError as error:
        pytest.skip(f"The hub does not give {name} here: {error!s:.200}")


def test_the_published_minilm_equals_sentence_transformers(backend):
    with np.load(CHECKPOINTS.parent / "real.npz") as wanted:
        texts, embeddings = TEXTS[:5], wanted["embeddings"][:5]
    np.testing.assert_allclose(
        published(REAL_TEXTS).predict(texts, verbose=0), embeddings, atol=1e-5
    )


def test_the_published_resnet18_equals_timm(backend):
    model = published(REAL_IMAGES)
    with np.load(CHECKPOINTS.parent / "real.npz") as wanted:
        np.testing.assert_allclose(
            model.predict(photos(240, 333), verbose=0), wanted["logits"], atol=0.02
        )
    assert len(model.class_names) == 1000

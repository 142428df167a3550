import functools
import http.server
import threading
from types import SimpleNamespace

import pytest

from keraslite.datasets import sources


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a folder on loopback, in place of Keras's storage, with an empty cache."""
    folder, requests, logins = tmp_path / "served", [], []
    folder.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            logins.append(self.headers["Authorization"])
            if self.path != "/cut-short":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Length", "100")
            self.end_headers()
            self.wfile.write(b"half")

        def log_message(self, *args):
            pass

    handler = functools.partial(Handler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        url = f"http://127.0.0.1:{running.server_port}/"
        monkeypatch.setattr(sources, "ORIGIN", url)
        monkeypatch.setenv("KERAS_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=running.serve_forever, args=(0.01,))
        thread.start()
        cache = tmp_path / "home" / "datasets"
        yield SimpleNamespace(url=url, folder=folder, requests=requests, logins=logins, cache=cache)
        running.shutdown()
        thread.join()

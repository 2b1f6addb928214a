"""An HTTP server on the loopback interface, for download tests."""

import contextlib
import http.server
import threading
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def serve_directory(directory: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the base URL and the list of requested paths.

    Responses under /truncated/ end at 50%, as does the first one under /truncated-once/.
    """
    requested_paths: list[str] = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            requested_paths.append(self.path)
            file = directory / self.path.removeprefix("/truncated").removeprefix("-once").lstrip("/")
            if not file.is_file():
                self.send_error(404)
                return
            data = file.read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            is_first = len(requested_paths) == 1
            is_truncated = self.path.startswith("/truncated" if is_first else "/truncated/")
            self.wfile.write(data[: len(data) // 2] if is_truncated else data)

        def log_message(self, *args: object) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requested_paths
        finally:
            server.shutdown()

"""URLs, live streams and cameras, against a loopback server and a fake device."""

import base64
import itertools
import threading
import time
import tracemalloc
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.predict.samples import list_files, read_video, write_images, write_video
from yolojax.cli import main
from yolojax.errors import UserError
from yolojax.media import live, video
from yolojax.runtime.credentials import redact_urls

FRAME_SECONDS = 0.01


@pytest.fixture(autouse=True)
def _shorten_timeouts(monkeypatch):
    monkeypatch.setattr(video, "NETWORK_TIMEOUT_SECONDS", (3.0, 0.6))
    monkeypatch.setattr(live, "RETRY_DELAY_SECONDS", 0.05)


@contextmanager
def serve(respond):
    """Yield the URL, with credentials, of a server that calls `respond(handler)` for authorized requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != f"Basic {base64.b64encode(b'admin:hunter2').decode()}":
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                self.send_header("Content-Length", "0")
                return self.end_headers()
            with suppress(ConnectionError):
                return respond(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://admin:hunter2@127.0.0.1:{server.server_port}"
        server.shutdown()


class Camera:
    """Sends Motion JPEG. Each connection has a (frame count, final stall in seconds), or None to refuse."""

    def __init__(self, connections):
        self.connections, self.sent_count = iter(connections), 0

    def __call__(self, handler):
        if not (connection := next(self.connections, None)):
            return handler.send_error(503)
        handler.send_response(200)
        handler.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        handler.end_headers()
        for _ in range(connection[0]):
            jpeg = cv2.imencode(".jpg", np.full((240, 320), self.sent_count, np.uint8))[1].tobytes()
            headers = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            handler.wfile.write(headers.encode() + jpeg + b"\r\n")
            self.sent_count += 1
            time.sleep(FRAME_SECONDS)
        return time.sleep(connection[1])


def test_slow_consumer_gets_recent_frames_across_stalls_and_drops(detector):
    """A queue would lag by over 100 frames, and hold their 230 kB each."""
    camera, lags, levels = Camera([(80, 1.0), None, None, (80, 0), (80, 0)]), [], []
    detector(np.zeros((8, 8, 3), np.uint8))
    tracemalloc.start()
    with serve(camera) as url, pytest.raises(UserError, match="did not return within 1 seconds"):  # noqa: PT012
        for result in detector.stream(f"{url}/live", reconnect_timeout=1):
            levels.append(int(result.image[0, 0, 0]))
            lags.append(camera.sent_count - levels[-1])
            time.sleep(8 * FRAME_SECONDS)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{len(levels)} results, lags of up to {max(lags)} frames, a peak of {peak_bytes} bytes")
    assert levels == sorted(set(levels))
    assert {level // 80 for level in levels} == {0, 1, 2}
    assert 79 in levels  # the last frame before the stall
    assert levels[-1] == 239
    assert np.median(lags) <= 4
    assert max(lags) < 30
    assert peak_bytes < 5e6


def test_command_keeps_every_result_and_hides_credentials(run_predict):
    with serve(Camera([(40, 0), (40, 0)])) as url:
        arguments = f"{url}/live?sig=hunter2", "--reconnect-timeout", "0.5", "--out", "out", "--track"
        status, records, stderr = run_predict(*arguments, "--save", "drawn,jsonl,coco,dataset")
    assert (status, "Reconnecting" in stderr, "Distinct objects" in stderr) == (2, True, True)
    assert records[-1]["frame"] == 79
    assert len(records) == len(Path("out/detections.jsonl").read_text().splitlines())
    assert read_video("out/live.mp4")[1][-1] == pytest.approx(
        records[-1]["time"] - records[0]["time"], abs=1e-3
    )
    assert len(read_video("out/live.mp4")[0]) == len(records)
    contents = [Path("out", name).read_bytes() + name.encode() for name in list_files("out")]
    assert not any(b"hunter2" in content or b"admin" in content for content in [*contents, stderr.encode()])
    assert records[0]["source"].startswith("http://***@127.0.0.1")


def test_closing_a_stream_stops_its_thread(detector):
    with serve(Camera([(250, 0)])) as url:
        results = detector.stream(f"{url}/live")
        next(results)
        results.close()
        assert "yolojax-receiver" not in [thread.name for thread in threading.enumerate()]


def test_file_urls_give_all_their_frames_once(run_predict):
    write_images("a.jpg")
    write_video("clip.mp4", 12)

    def send_file(handler):
        if not (path := Path(handler.path[1:])).exists():
            return handler.send_error(404)
        start = int((handler.headers["Range"] or "bytes=0-")[6:].partition("-")[0])
        content = path.read_bytes()
        handler.send_response(206)
        handler.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        handler.send_header("Content-Length", str(len(content) - start))
        handler.end_headers()
        return handler.wfile.write(content[start:])

    with serve(send_file) as url:
        names = "a.jpg", "gone.jpg", "gone.mp4", "clip.mp4"
        status, records, stderr = run_predict(*(f"{url}/{name}" for name in names))
    expected = [record["detections"] for record in run_predict("a.jpg", "clip.mp4")[1]]
    assert [record["detections"] for record in records] == expected
    assert (status, stderr.count("404"), "hunter2" in stderr) == (2, 2, False)


def test_camera_index_reads_the_device_and_releases_it(detector, monkeypatch):
    released_indices, levels = [], itertools.count()

    class FakeCapture:
        def __init__(self, index):
            self.release = lambda: released_indices.append(index)
            self.isOpened = lambda: index == 1

        def read(self):
            time.sleep(FRAME_SECONDS)
            return True, np.full((16, 16, 3), (0, 0, next(levels)), np.uint8)

    monkeypatch.setattr(cv2, "VideoCapture", FakeCapture)
    results = list(itertools.islice(detector.stream("1"), 3))
    assert [result.image[0, 0].tolist() for result in results] == [[r.frame_index, 0, 0] for r in results]
    with pytest.raises(UserError, match="camera 0: cannot be opened"):
        next(detector.stream(0))
    assert released_indices == [1, 0]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:p@s/s#1@camera:554/live", "rtsp://***@camera:554/live"),
        ("rtsp://admin:p?ss@camera/live", "rtsp://***"),
        ("https://camera/live?user=a@b.org&sig=secret", "https://***"),
        ("https://camera/live.m3u8?sig=secret", "https://camera/live.m3u8?***"),
        (
            "rtsp://camera/user=admin&password=secret&channel=1",
            "rtsp://camera/user=***&password=***&channel=1",
        ),
    ],
)
def test_credentials_are_redacted(url, expected):
    assert redact_urls(f"cannot open {url} now") == f"cannot open {expected} now"


def test_usage_error_hides_credentials(capsys):
    with pytest.raises(SystemExit):
        main(["predict", "model", "a.jpg", "--surce=rtsp://admin:hunter2@camera/live"])
    assert "rtsp://***@camera/live" in capsys.readouterr().err

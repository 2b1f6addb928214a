"""Video files: timestamps, damage, signals, and playback in a browser."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest

from tests.predict.samples import generate_noise_image, list_files, read_video, write_frames, write_video
from yolojax.cli import main


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_variable_frame_rate_keeps_its_timestamps(run_predict, shared, suffix):
    source = shared / f"cases/variable_frame_rate{suffix}"
    status, records, stderr = run_predict(source, "--out", "out")
    assert (status, "truncated" in stderr) == (0, False)
    assert records[29]["time"] == pytest.approx(0.967, abs=1e-3)
    assert read_video("out/variable_frame_rate.mp4")[1] == pytest.approx(read_video(source)[1], abs=1e-4)


def test_unusual_frame_rates_and_odd_sizes_are_written(run_predict):
    frame_rates = [119.333, 90.001, 240.037]
    for index, frame_rate in enumerate(frame_rates):
        write_video(f"in/{index}.mp4", 9, width=81, frame_rate=frame_rate)
    assert run_predict("in", "--out", "out")[0] == 0
    for index, frame_rate in enumerate(frame_rates):
        assert read_video(f"out/{index}.mp4")[1] == pytest.approx(np.arange(9) / frame_rate, abs=1e-4)


def test_written_colors_survive_decoding(tmp_path):
    image = np.full((720, 1280, 3), (200, 40, 90), np.uint8)  # players assume another matrix at this size
    write_frames(tmp_path / "a.mp4", [image], [0])
    np.testing.assert_allclose(read_video(tmp_path / "a.mp4")[0][0], image, atol=3)


def write_motion_jpeg(path, frame_count):
    with av.open(path, "w") as container:
        stream = container.add_stream("mjpeg", rate=10, width=80, height=64, pix_fmt="yuvj420p")
        for index in range(frame_count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(generate_noise_image(index, 80, 64))))
        container.mux(stream.encode())


def test_frames_after_a_corrupt_one_are_decoded(run_predict):
    write_motion_jpeg(path := Path("a.mov"), 20)
    with av.open(path) as container:
        packet = list(container.demux())[7]
        content = bytearray(path.read_bytes())
        content[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    path.write_bytes(content)
    _, records, stderr = run_predict(path)
    assert [record["time"] for record in records] == pytest.approx(np.delete(np.arange(20), 7) / 10)
    assert "a.mov: decoded 19 frames. Corrupt frames: 1" in stderr


def test_truncated_video_is_reported(run_predict):
    write_motion_jpeg(path := Path("a.mkv"), 40)
    os.truncate(path, path.stat().st_size // 2)
    _, records, stderr = run_predict(path)
    assert 15 < len(records) <= 20
    assert "a.mkv: is truncated" in stderr


def test_rotation_metadata_is_applied(detector, tmp_path):
    image = np.zeros((32, 64, 3), np.uint8)
    image[:, :32] = 255
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=10, width=64, height=32)
        stream.set_display_rotation(-90)  # clockwise, as a phone that is held upright
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(image)), *stream.encode()])
    (result,) = detector.stream(tmp_path / "a.mp4")
    np.testing.assert_allclose(result.image, np.rot90(image, -1), atol=20)


def test_sigterm_finalizes_every_output(weights_path, tmp_path):
    write_video(tmp_path / "a.mp4", 3000)
    options = ["--json", "--save", "drawn,jsonl,coco,dataset", "--out", tmp_path / "out"]
    command = [sys.executable, "-m", "yolojax", "predict", weights_path, tmp_path / "a.mp4", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        lines = [process.stdout.readline() for _ in range(10)]
        process.terminate()
        lines += process.stdout.readlines()
        assert (b"Traceback" in process.stderr.read(), process.wait()) == (False, 143)
    assert len(lines) <= len(read_video(tmp_path / "out/a.mp4")[0]) < 3000
    assert json.loads((tmp_path / "out/coco_results.json").read_text())
    assert len(json.loads((tmp_path / "out/annotations/instances_default.json").read_text())["images"]) >= 10


def test_sigterm_during_export_leaves_no_file(weights_path, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "yolojax.export.darknet.write_weights", lambda *_: signal.raise_signal(signal.SIGTERM)
    )
    assert main(["export", str(weights_path), "--format", "darknet", "--out", str(tmp_path / "a")]) == 143
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_drawn_video_plays_in_chromium(run_predict, tmp_path):
    write_video("a.mp4", 20, 320, 240, frame_rate=40)
    run_predict("a.mp4", "--out", "out")
    assert "a.mp4" in list_files("out")
    Path("page.html").write_text("""<video src="out/a.mp4" muted autoplay
        onended="console.log('RESULT', this.videoWidth, this.duration); window.close()"
        onerror="console.log('RESULT error'); window.close()"></video>""")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --enable-logging=stderr --remote-debugging-port=0"
    command = ["chromium", *flags.split(), *["--no-sandbox"] * (os.geteuid() == 0)]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    command = ["timeout", "60", *command, (tmp_path / "page.html").as_uri()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        output = next((line for line in process.stderr if "RESULT" in line), "")
        process.terminate()
    assert re.search(r'RESULT 320 0\.5"', output), output

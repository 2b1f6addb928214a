"""Inference in each runtime, from images [B, H, W, C] to boxes [B, N, 4] and scores [B, N, classes]."""

import os
import subprocess
from functools import partial
from pathlib import Path

import cv2
import jax
import numpy as np
import onnxruntime
import pytest

from yolojax.boxes import cxcywh_to_xyxy
from yolojax.inference.forward import predict_candidates


def transpose_to_nchw(images):
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2))


@jax.default_matmul_precision("float32")  # the same as `Detector`
def run_yolojax(model, images):
    return jax.device_get(
        jax.jit(partial(predict_candidates, model.graph, fast=False))(model.variables, images)
    )


def run_onnx_runtime(path, images):
    return onnxruntime.InferenceSession(path).run(None, {"images": transpose_to_nchw(images)})


def run_opencv(path, images):
    net = cv2.dnn.readNetFromONNX(str(path))
    net.setInput(transpose_to_nchw(images))
    return net.forward(["boxes", "scores"])


def run_opencv_4(weights, images):
    """Run in a subprocess: OpenCV 5 has no Darknet importer, and cannot be installed alongside OpenCV 4."""
    if not (python := os.environ.get("YOLOJAX_OPENCV4_PYTHON")):
        pytest.skip("set YOLOJAX_OPENCV4_PYTHON to an interpreter that has opencv-python-headless<5")
    images_path, rows_path = weights.with_name("images.npy"), weights.with_name("rows.npy")
    np.save(images_path, transpose_to_nchw(images))
    script = Path(__file__).with_name("opencv4.py")
    subprocess.run([python, script, weights.with_suffix(".cfg"), weights, images_path, rows_path], check=True)
    rows, (height, width) = np.load(rows_path), images.shape[1:3]
    return cxcywh_to_xyxy(rows[..., :4] * (width, height, width, height)), rows[..., 5:]


def assert_outputs_close(actual, expected, *, box_tolerance=0.01, score_tolerance=1e-4):
    np.testing.assert_allclose(actual[0], expected[0], atol=box_tolerance, rtol=0)
    np.testing.assert_allclose(actual[1], expected[1], atol=score_tolerance, rtol=0)

"""Write `darknet_results.npz`: Darknet's own detections for the cfgs in `samples`, with seeded weights.

python -m tests.darknet.generate_darknet_results PATH/TO/libdarknet.so
"""

import ctypes
import sys
import tempfile
from ctypes import POINTER, byref, c_float, c_int, c_void_p
from pathlib import Path

import numpy as np

from tests.darknet.samples import RESULT_CFGS, RESULT_IMAGE, RESULT_SCORE, write_darknet_files
from yolojax.boxes import cxcywh_to_xyxy
from yolojax.darknet import read_cfg

DIOU_NMS = 2


class Image(ctypes.Structure):
    _fields_ = [("width", c_int), ("height", c_int), ("channels", c_int), ("data", c_void_p)]


class Detection(ctypes.Structure):
    _fields_ = [
        *[("box", c_float * 4), ("classes", c_int), ("best_class", c_int), ("scores", POINTER(c_float))],
        ("unused", ctypes.c_byte * 56),
    ]


class Darknet:
    def __init__(self, library_path, weights_path, cfg_path):
        self.library, self.graph = ctypes.CDLL(library_path), read_cfg(cfg_path)
        self.library.load_network_custom.restype = c_void_p
        self.library.get_network_boxes.restype = POINTER(Detection)
        self.net = c_void_p(self.library.load_network_custom(bytes(cfg_path), bytes(weights_path), 0, 1))

    def detect(self, image, score, nms_threshold=0.45):
        """Return rows of (x0, y0, x1, y1, score, label), as `darknet detector test` computes them."""
        library, graph, count = self.library, self.graph, c_int()
        planes, (height, width, _) = (
            np.ascontiguousarray(image.transpose(2, 0, 1) / 255, np.float32),
            image.shape,
        )
        predict = (
            library.network_predict_image_letterbox if graph.letterbox else library.network_predict_image
        )
        predict(self.net, Image(width, height, len(planes), planes.ctypes.data))
        arguments = width, height, c_float(score), c_float(0.5), None, 1, byref(count), graph.letterbox
        detections = library.get_network_boxes(self.net, *arguments)
        arguments = detections, count, graph.classes, c_float(nms_threshold)
        if graph.nms == "diou":
            library.diounms_sort(*arguments, DIOU_NMS, c_float(graph.nms_exponent))
        else:
            library.do_nms_sort(*arguments)
        rows = [
            [*cxcywh_to_xyxy(np.multiply(detection.box[:], (width, height) * 2)), value, label]
            for detection in detections[: count.value]
            for label, value in enumerate(detection.scores[: graph.classes])
            if value > score
        ]
        return np.reshape(sorted(rows, key=lambda row: -row[4]), (-1, 6)).astype(np.float32)


if __name__ == "__main__":
    results = {}
    for name, text in RESULT_CFGS.items():
        with tempfile.TemporaryDirectory() as directory:
            path = write_darknet_files(Path(directory), text)
            results[name] = Darknet(sys.argv[1], path, path.with_suffix(".cfg")).detect(
                RESULT_IMAGE, RESULT_SCORE
            )
    np.savez_compressed(Path(__file__).with_name("darknet_results.npz"), **results)

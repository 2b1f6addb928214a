"""Run Darknet files in OpenCV 4, and save each image's rows of (x, y, w, h, objectness, scores)."""

import sys

import cv2
import numpy as np

cfg, weights, images_path, output_path = sys.argv[1:]
net, rows = cv2.dnn.readNetFromDarknet(cfg, weights), []
heads = [name for name in net.getLayerNames() if name.startswith("yolo")]
for image in np.load(images_path):
    net.setInput(image[None])
    rows.append(np.concatenate(net.forward(heads)))
np.save(output_path, rows)

"""The inputs of prediction, as frames: images in memory, files, videos, cameras and streams."""

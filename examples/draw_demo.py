"""Draw a model's detections on the synthetic test split: python examples/draw_demo.py RUN OUTPUT_IMAGE"""

import sys
from pathlib import Path

import numpy as np

import yolojax
from yolojax.visualization.draw import draw_boxes, save_image

ROW_COUNT, COLUMN_COUNT, SCALE = 2, 4, 2


def main(run_directory: str, output_path: Path) -> None:
    records = yolojax.data.open_dataset("demo:shapes")["test"][: ROW_COUNT * COLUMN_COUNT]
    tiles = []
    for result in yolojax.load(run_directory, score=0.4)([record.path for record in records]):
        upscaled = result.image.repeat(SCALE, 0).repeat(SCALE, 1)
        tiles.append(draw_boxes(upscaled, SCALE * result.boxes, result.labels, result.names, result.scores))
    save_image(output_path, np.vstack([np.hstack(tiles[row::ROW_COUNT]) for row in range(ROW_COUNT)]))
    print(f"Saved the detections to {output_path}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))

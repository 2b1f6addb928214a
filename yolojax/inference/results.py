"""One image's detections on the host."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from yolojax.errors import UserError
from yolojax.media.frames import load_image
from yolojax.media.sources import Source

if TYPE_CHECKING:
    import supervision

MAX_NOTEBOOK_SIDE = 960  # pixels


@dataclass(frozen=True, eq=False)
class Result:
    """The detections of one image, in descending score order.

    An index, a slice, a list of indices or a boolean mask selects a `Result` with those detections.
    """

    boxes: np.ndarray  # [N, 4] corners, in the image's pixels
    scores: np.ndarray  # [N]
    labels: np.ndarray  # [N] indices into `names`
    names: tuple[str, ...] = field(repr=False)
    # uint8 RGB [H, W, 3]. It is None where many results are kept, so that their images can be freed.
    pixels: np.ndarray | None = field(default=None, repr=False)
    origin: Source | None = field(default=None, repr=False)
    frame_index: int | None = field(default=None, repr=False)  # this and the next are set for a video
    timestamp: float | None = field(default=None, repr=False)  # seconds since the first frame
    track_ids: np.ndarray | None = field(default=None, repr=False)  # [N], if tracking
    track_counts: Mapping[str, int] | None = field(default=None, repr=False)  # objects so far, by class

    @property
    def source(self) -> str | None:
        """The path or URL, without credentials. None for an image in memory."""
        return self.origin.name if self.origin else None

    @property
    def class_names(self) -> list[str]:
        """The class name of each detection."""
        return [self.names[label] for label in self.labels]

    @property
    def image(self) -> np.ndarray:
        """The uint8 RGB pixels [H, W, 3]. If they were not kept, an image file is read again."""
        if self.pixels is not None:
            return self.pixels
        if self.origin and self.origin.kind == "image":
            return load_image(self.origin)
        raise UserError("this result has not kept its image. Use `detector.stream` to get a video's frames")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: Any) -> Result:
        if not isinstance(selection, slice):
            selection = np.asarray(selection) if np.size(selection) else np.zeros(0, int)
        indices = np.atleast_1d(np.arange(len(self))[selection])
        return dataclasses.replace(
            self,
            boxes=self.boxes[indices],
            scores=self.scores[indices],
            labels=self.labels[indices],
            track_ids=None if self.track_ids is None else self.track_ids[indices],
        )

    def __iter__(self) -> Iterator[Result]:
        return (self[index : index + 1] for index in range(len(self)))

    def as_json(self) -> list[dict[str, Any]]:
        """Return a dictionary for each detection, rounded to remove float32's representation error."""
        columns = {
            "box": self.boxes.astype(float).round(3).tolist(),
            "score": self.scores.astype(float).round(6).tolist(),
            "class_id": self.labels.tolist(),
            "name": self.class_names,
        } | ({} if self.track_ids is None else {"track_id": self.track_ids.tolist()})
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def to_supervision(self) -> supervision.Detections:
        """Convert to the `supervision` package's type, which must be installed."""
        import supervision

        return supervision.Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.labels.astype(int),
            tracker_id=None if self.track_ids is None else self.track_ids.copy(),
            data={"class_name": np.array(self.class_names, str)},
        )

    def draw(self) -> np.ndarray:
        """Return a copy of the image with the boxes drawn on it."""
        from yolojax.visualization.draw import draw_boxes

        return draw_boxes(self.image, self.boxes, self.labels, self.names, self.scores, self.track_ids)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result of `draw` to `path`."""
        from yolojax.visualization.draw import save_image

        save_image(Path(path), self.draw())

    def _repr_png_(self) -> bytes | None:
        """Return what a notebook displays."""
        try:
            image = self.image
        except UserError:
            return None
        scale = min(1, MAX_NOTEBOOK_SIDE / max(image.shape))
        size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
        pixels = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        drawn = dataclasses.replace(self, boxes=self.boxes * scale, pixels=pixels).draw()
        return cv2.imencode(".png", drawn[..., ::-1])[1].tobytes()

"""Writes an MP4 or a GIF a frame at a time, so that a long game needs no more memory."""

import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from apex_core.arrays import Array
from apex_core.errors import UsageError

# Each suffix's codec, pixel format and highest frame rate. Viewers slow faster GIFs down.
_FORMATS = {".mp4": ("libx264", "yuv420p", math.inf), ".gif": ("gif", "pal8", 25)}


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"--out takes a name that ends in .mp4 or .gif, not {str(path)!r}")


class Video:
    """The file takes its name at `keep`. Until then, an older one of that name is left alone."""

    def __init__(self, path: Path, frames_per_s: float) -> None:
        check_name(path)
        codec, pixels, fastest = _FORMATS[path.suffix.lower()]
        self._path, self._partial = path, path.with_name(f".{path.name}.partial")
        self._frames_per_s, self._seen = frames_per_s, 0
        self._stride = max(1, math.ceil(frames_per_s / fastest))
        try:
            self._file = self._partial.open("wb")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
        self._container = av.open(self._file, "w", format=path.suffix.lower()[1:])
        rate = Fraction(frames_per_s / self._stride).limit_denominator(100)
        stream: Any = self._container.add_stream(codec, rate, {"preset": "veryfast"})
        stream.pix_fmt = pixels
        self._stream, self._is_new = stream, True

    @property
    def seconds(self) -> float:
        return self._seen / self._frames_per_s

    def wants_frame(self) -> bool:
        """To be asked once for each of the game's frames."""
        self._seen += 1
        return (self._seen - 1) % self._stride == 0

    def add(self, picture: Array) -> None:
        height, width = (side - side % 2 for side in picture.shape[:2])  # H.264 needs even sides.
        picture = np.ascontiguousarray(picture[:height, :width])
        if self._is_new:
            self._stream.width, self._stream.height, self._is_new = width, height, False
        if self._stream.pix_fmt == "pal8":
            frame = self._with_palette(Image.fromarray(picture))
        else:
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
        self._container.mux(self._stream.encode(frame))

    def keep(self) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()
        self._file.close()
        self._partial.replace(self._path)

    def close(self) -> None:
        self._container.close()
        self._file.close()
        self._partial.unlink(missing_ok=True)

    @staticmethod
    def _with_palette(image: Image.Image) -> av.VideoFrame:
        indexed = image.quantize(255, Image.Quantize.FASTOCTREE)
        colours = np.reshape(indexed.getpalette() or [], (-1, 3))
        palette = np.zeros((256, 4), np.uint8)  # As alpha, red, green, blue.
        palette[: len(colours)] = np.insert(colours, 0, 255, axis=1)
        return av.VideoFrame.from_ndarray((np.asarray(indexed), palette), "pal8")  # type: ignore[arg-type]

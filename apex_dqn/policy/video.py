"""Writes an MP4 or a GIF a frame at a time, so that a long game needs no more memory."""

import math
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from PIL import GifImagePlugin, Image

from apex_core.arrays import Array
from apex_core.errors import UsageError

_UNCHANGED = 255  # The palette's transparent colour.


class _Mp4:
    most_frames_per_s = 240

    def __init__(self, file: BinaryIO, frames_per_s: float) -> None:
        self._container = av.open(file, "w", format="mp4")
        rate = Fraction(frames_per_s).limit_denominator(100)
        self._stream = self._container.add_stream("h264", rate, {"preset": "veryfast"})
        self._stream.pix_fmt = "yuv420p"

    def add(self, picture: Array) -> None:
        height, width = (side - side % 2 for side in picture.shape[:2])  # H.264 needs even sides.
        if not self._stream.codec_context.is_open:
            self._stream.width, self._stream.height = width, height
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture[:height, :width]), "rgb24")
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()


class _Gif:
    most_frames_per_s = 25  # Viewers slow faster ones down.

    def __init__(self, file: BinaryIO, frames_per_s: float) -> None:
        self._file, self._milliseconds = file, round(1000 / frames_per_s, -1)
        self._last: Image.Image | None = None

    def add(self, picture: Array) -> None:
        image = Image.fromarray(picture)
        indexed = image.quantize(_UNCHANGED, Image.Quantize.FASTOCTREE)
        indexed.putpalette(bytes(indexed.getpalette() or []).ljust(3 * 256, b"\0"))
        if self._last is None:
            self._file.writelines(GifImagePlugin.getheader(indexed, info={"loop": 0})[0])
        else:
            red, green, blue = np.moveaxis(picture == np.asarray(self._last), -1, 0)
            indexed.paste(_UNCHANGED, mask=Image.fromarray(red & green & blue))
        self._last = image
        options = {"transparency": _UNCHANGED, "disposal": 1, "include_color_table": True}
        parts = GifImagePlugin.getdata(indexed, (0, 0), duration=self._milliseconds, **options)
        self._file.writelines(parts)

    def finish(self) -> None:
        self._file.write(b";")


_FORMATS: dict[str, type[_Mp4 | _Gif]] = {".mp4": _Mp4, ".gif": _Gif}


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"--out takes a name that ends in .mp4 or .gif, not {str(path)!r}")


class Video:
    """The file takes its name at `keep`. Until then, an older one of that name is left alone."""

    def __init__(self, path: Path, frames_per_s: float) -> None:
        check_name(path)
        encoder = _FORMATS[path.suffix.lower()]
        self._path, self._partial = path, path.with_name(f".{path.name}.partial")
        self._frames_per_s, self._seen = frames_per_s, 0
        self._stride = math.ceil(frames_per_s / encoder.most_frames_per_s)
        try:
            self._file = self._partial.open("wb")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
        self._encoder = encoder(self._file, frames_per_s / self._stride)

    @property
    def seconds(self) -> float:
        return self._seen / self._frames_per_s

    def wants_frame(self) -> bool:
        """To be asked once for each of the game's frames."""
        self._seen += 1
        return (self._seen - 1) % self._stride == 0

    def add(self, picture: Array) -> None:
        self._encoder.add(picture)

    def keep(self) -> None:
        self._encoder.finish()
        self._file.close()
        self._partial.replace(self._path)

    def close(self) -> None:
        self._file.close()
        self._partial.unlink(missing_ok=True)

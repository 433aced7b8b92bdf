"""Writes an MP4 or a GIF a frame at a time, so that a long game needs no more memory."""

import math
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np

from apex_core.arrays import Array
from apex_core.errors import UsageError


class _Format(NamedTuple):
    container: str
    codec: str
    options: dict[str, str]
    pixels: str
    side_multiple: int  # H.264 needs even sides.
    most_frames_per_s: int  # Viewers slow a faster GIF down.


_FORMATS = {
    ".mp4": _Format("mp4", "h264", {"preset": "veryfast"}, "yuv420p", 2, 240),
    ".gif": _Format("gif", "gif", {}, "pal8", 1, 25),
}


class _Encoder:
    def __init__(self, file: BinaryIO, kind: _Format, frames_per_s: float) -> None:
        rate = Fraction(frames_per_s).limit_denominator(100)
        self._kind, self._frames, self._frame_s = kind, 0, 1 / rate
        self._container = av.open(file, "w", format=kind.container)
        stream = self._container.add_stream(kind.codec, rate, dict(kind.options))
        assert isinstance(stream, av.VideoStream)
        stream.pix_fmt = kind.pixels
        self._stream = stream
        self._palettes: av.filter.Graph | None = None

    def add(self, picture: Array) -> None:
        height, width = (side - side % self._kind.side_multiple for side in picture.shape[:2])
        if not self._frames:
            self._stream.width, self._stream.height = width, height
            if self._kind.pixels == "pal8":
                self._palettes = _palette_filters(width, height, self._frame_s)
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture[:height, :width]), "rgb24")
        frame.pts, frame.time_base = self._frames, self._frame_s
        self._frames += 1
        if self._palettes:
            self._palettes.vpush(frame.reformat(self._stream.width, self._stream.height))
            frame = self._palettes.vpull()
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()


def _palette_filters(width: int, height: int, frame_s: Fraction) -> av.filter.Graph:
    """Give each frame its own palette. One for the whole film would hold all of it in memory."""
    graph = av.filter.Graph()
    source = graph.add_buffer(None, width, height, av.VideoFormat("rgb24"), time_base=frame_s)
    split, choose = graph.add("split"), graph.add("palettegen", stats_mode="single")
    apply = graph.add("paletteuse", new="1", dither="none")
    graph.link_nodes(source, split, apply, graph.add("buffersink"))
    split.link_to(choose, output_idx=1)
    choose.link_to(apply, input_idx=1)
    graph.configure()
    return graph


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"--out takes a name that ends in .mp4 or .gif, not {str(path)!r}")


class Video:
    """Written under a hidden name until `keep`, so that a failure leaves an older film alone."""

    def __init__(self, path: Path, frames_per_s: float) -> None:
        check_name(path)
        kind = _FORMATS[path.suffix.lower()]
        self._path, self._partial = path, path.with_name(f".{path.name}.partial")
        self._frames_per_s, self._seen = frames_per_s, 0
        self._stride = math.ceil(frames_per_s / kind.most_frames_per_s)
        try:
            self._file = self._partial.open("wb")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
        self._encoder = _Encoder(self._file, kind, frames_per_s / self._stride)

    @property
    def seconds(self) -> float:
        return self._seen / self._frames_per_s

    def wants_frame(self) -> bool:
        """Ask once for each of the game's frames. Some are skipped if the format is slower."""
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

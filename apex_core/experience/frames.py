"""A frame is all that replay keeps of one moment: the observation, and any mask of actions.

Where that is one array, the frame is the array. Otherwise it is the arrays' bytes end to end,
each in its own type, and `unpack` gives the network's input and the mask back.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from apex_core.arrays import Array
from apex_core.experience.spec import GameSpec, ObservationSpec


class FrameLayout:
    def __init__(self, spec: GameSpec) -> None:
        self._observation, self._masked = spec.observation, spec.masked
        self.is_packed = spec.masked or bool(spec.observation.parts)
        self.stored = spec.observation
        if self.is_packed:
            formats = [(array.dtype, array.shape) for array in spec.observation.arrays]
            formats += [("bool", (spec.actions,))] * spec.masked
            fields: Any = {"names": list(map(str, range(len(formats)))), "formats": formats}
            size = np.dtype(fields).itemsize
            # With the rows of its largest picture, the frame compresses as that picture would.
            largest = max(spec.observation.pictures, key=lambda p: p.frame_bytes, default=None)
            row = largest.row_bytes if largest else 1
            self.stored = ObservationSpec(dtype="uint8", shape=(-(-size // row), row))
            self._record = np.dtype(fields | {"itemsize": self.stored.frame_bytes})

    def pack(self, arrays: Sequence[Array], masks: Array | None) -> Array:
        """Frames [batch, *stored.shape], from each of the observation's arrays [batch, *shape]."""
        if not self.is_packed:
            return arrays[0]
        records = np.zeros(len(arrays[0]), self._record)
        for index, column in enumerate([*arrays, *[masks] * self._masked]):
            records[str(index)] = column
        return records.view(np.uint8).reshape(len(records), *self.stored.shape)

    def unpack(self, stacks: Array, out: Array | None = None) -> tuple[Array, Array | None]:
        """Observations [batch, stack, *shape], in `out` if they need any room, and their masks."""
        if not self.is_packed:
            return stacks, None
        count, spec = len(stacks), self._observation
        records = stacks.reshape(count, -1).view(self._record)[:, 0]
        columns = [records[str(index)] for index in range(len(self._record))]
        masks = columns.pop().copy() if self._masked else None
        return join(spec, columns, out), masks


def join(spec: ObservationSpec, arrays: Sequence[Array], out: Array | None = None) -> Array:
    """A network's input [batch, 1, *shape], from each of its arrays."""
    count = len(arrays[0])
    out = np.empty((count, 1, *spec.shape), spec.dtype) if out is None else out
    flat = [array.reshape(count, -1) for array in arrays]
    np.concatenate(flat, axis=1, out=out.reshape(count, -1), casting="unsafe")
    return out


def pick(observation: Any, part: ObservationSpec) -> Array:
    """A copy, since an environment may write its next observation into the same array."""
    try:
        for key in part.path:
            observation = observation[key]
        return np.array(observation)
    except (LookupError, TypeError, ValueError):
        raise ValueError(f"{part.name} is missing, or is not an array") from None


def encode(part: ObservationSpec, values: Array) -> Array:
    """What an environment gave [batch, ...], as [batch, *shape] in the part's type.

    Raises ValueError where that would change it.
    """
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{part.name} does not consist of numbers")
    if part.categories:
        return _one_hot(part, values)
    if values.shape[1:] != part.shape and not values[0].size == part.values == 1:
        raise ValueError(
            f"{part.name} has the shape {values.shape[1:]}, and its space says {part.shape}"
        )
    with np.errstate(invalid="ignore", over="ignore"):
        encoded = values.astype(part.dtype, copy=False)
    if encoded is not values and encoded.dtype.kind != "f" and (wrong := encoded != values).any():
        raise ValueError(f"{part.name} holds {values[wrong][0]}, and its space says {part.dtype}")
    return encoded.reshape(len(values), *part.shape)


def _one_hot(part: ObservationSpec, values: Array) -> Array:
    lowest, sizes = np.array(part.categories).T
    if values[0].size != len(sizes):
        raise ValueError(
            f"{part.name} has {values[0].size} values, and its space says {len(sizes)}"
        )
    values = values.reshape(len(values), -1)
    places = values - lowest
    if (wrong := ~((places >= 0) & (places < sizes) & (np.floor(places) == places))).any():
        raise ValueError(f"{part.name} holds {values[wrong][0]}, which is not in its space")
    encoded = np.zeros((len(values), part.values), part.dtype)
    np.put_along_axis(encoded, places.astype(np.int64) + sizes.cumsum() - sizes, 1, axis=1)
    return encoded.reshape(len(values), *part.shape)

"""From Gymnasium's spaces to the specs that the rest of the system works with."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from apex_core.arrays import Array
from apex_core.errors import UsageError, unknown
from apex_core.experience.spec import MAX_ACTIONS, MAX_FRAME_BYTES, ActionSpec, ObservationSpec

Path = tuple[str | int, ...]

_SHORTEST_SIDE = 3
# With only two axes, an array may as well be a table of features, or a stack of vectors.
_SHORTEST_BOARD_SIDE, _SHORTEST_FLOAT_SIDE = 5, 16


def observation_spec(space: spaces.Space[Any], without: Sequence[str] = ()) -> ObservationSpec:
    """Raises ValueError for a space that cannot be used. `without` are dotted paths of parts."""
    leaves = dict(_leaves(space, ()))
    for name in without:
        if not (left_out := [path for path in leaves if name in _prefixes(path)]):
            names = {each: None for path in leaves for each in _prefixes(path)}
            raise unknown("part of the observation, in env.without,", name, names)
        leaves = {path: leaf for path, leaf in leaves.items() if path not in left_out}
    if not (parts := tuple(_array_spec(leaf, path) for path, leaf in leaves.items())):
        raise ValueError("its observation is empty")
    if isinstance(space, spaces.Box):
        return parts[0]
    # That of Gymnasium's `flatten`, unless it would make each pixel eight bytes.
    dtype = np.result_type(*(np.dtype(leaf.dtype) for leaf in leaves.values())).name
    dtype = "float32" if any(part.is_image for part in parts) else dtype
    return ObservationSpec(dtype=dtype, shape=(sum(part.values for part in parts),), parts=parts)


def _leaves(space: spaces.Space[Any], path: Path) -> Iterator[tuple[Path, spaces.Space[Any]]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
        return
    for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from _leaves(inner, (*path, key))


def _prefixes(path: Path) -> list[str]:
    return [".".join(map(str, path[: end + 1])) for end in range(len(path))]


def _array_spec(space: spaces.Space[Any], path: Path) -> ObservationSpec:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes, starts = _sizes_and_starts(space)
        shape: tuple[int, ...] = (sum(sizes),)
        if len(set(sizes)) == 1 and len(space.shape or ()) == 2:  # A board of categories.
            shape = (*(space.shape or ()), sizes[0])
        if sum(sizes) > MAX_FRAME_BYTES:
            raise ValueError(f"{space} has over {MAX_FRAME_BYTES:,} categories")
        is_board = len(shape) == 3 and min(shape[:2]) >= _SHORTEST_SIDE
        fields: dict[str, Any] = {"dtype": "uint8", "height_axis": 0 if is_board else None}
        fields["categories"] = tuple(zip(starts, sizes, strict=True))
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        shape = space.shape or (1,)
        fields = {"dtype": np.dtype(space.dtype).name, "height_axis": _height_axis(space)}
    else:
        what = f"the part {_prefixes(path)[-1]!r} of its observation" if path else "its observation"
        hint = f"; --set env.without={_prefixes(path)[-1]} leaves it out" if path else ""
        raise ValueError(f"{what} is a {type(space).__name__}, which is no array of numbers{hint}")
    return ObservationSpec(shape=shape, path=path, **fields)


def _height_axis(space: spaces.Box | spaces.MultiBinary) -> int | None:
    """None if it is no picture. Axes before the last three are those of a stack."""
    shape = space.shape
    if len(shape) < 2:
        return None
    if len(shape) == 2:
        if np.dtype(space.dtype).kind != "f":
            return 0 if min(shape) >= _SHORTEST_BOARD_SIDE and _has_one_range(space) else None
        is_bounded = isinstance(space, spaces.Box) and space.is_bounded()
        is_screen = _has_one_range(space) and (is_bounded or shape[0] == shape[1])
        return 0 if is_screen and min(shape) >= _SHORTEST_FLOAT_SIDE else None
    first, middle, last = shape[-3:]
    # A square is the picture, whatever lies beside it. Otherwise the channels are the fewer.
    has_channels_last = first == middle or (middle != last and last <= first)
    axis = len(shape) - (3 if has_channels_last else 2)
    return axis if min(shape[axis : axis + 2]) >= _SHORTEST_SIDE else None


def _has_one_range(space: spaces.Box | spaces.MultiBinary) -> bool:
    bounds = (space.low, space.high) if isinstance(space, spaces.Box) else ()
    return all(bound.min() == bound.max() for bound in bounds)


def action_spec(space: spaces.Space[Any]) -> ActionSpec:
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise ValueError(
            f"DQN needs discrete actions (Discrete, MultiDiscrete or MultiBinary), not {space}"
        )
    sizes, starts = _sizes_and_starts(space)
    if math.prod(sizes) > MAX_ACTIONS:
        raise ValueError(
            f"{space} has more than {MAX_ACTIONS:,} actions in all, which is the limit"
        )
    dtype = np.dtype(space.dtype).name
    return ActionSpec(sizes=sizes, starts=starts, shape=space.shape or (), dtype=dtype)


def _sizes_and_starts(
    space: spaces.Discrete[Any] | spaces.MultiDiscrete | spaces.MultiBinary,
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if isinstance(space, spaces.MultiBinary):
        return (2,) * math.prod(space.shape), (0,) * math.prod(space.shape)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())


def legal_actions(mask: Any, space: spaces.Space[Any], spec: ActionSpec) -> Array:
    """An environment's mask, as a flag for each numbered action.

    It may be in the form that the space's own `sample` takes. Where an action has several
    components, it may also be their masks end to end, or have a flag for every combination.
    """
    count, sizes = math.prod(spec.sizes), spec.sizes
    is_joint = isinstance(mask, np.ndarray) and mask.shape == sizes
    if isinstance(space, spaces.MultiDiscrete) and len(_innermost(mask)) > 1 and not is_joint:
        flags = [np.asarray(each, bool) for each in _innermost(mask)]
    elif isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        flags = [np.array([bit != 1, bit != 0]) for bit in np.ravel(mask)]  # 2 leaves it free.
    elif len(sizes) > 1 and np.size(mask) == sum(sizes):
        if sum(sizes) == count:
            raise UsageError(
                f"an array as the action_mask for {space} is ambiguous; give a tuple of masks"
            )
        flags = np.split(np.asarray(mask, bool).ravel(), np.cumsum(sizes)[:-1])
    else:
        flags, sizes = [np.asarray(mask, bool).ravel()], (count,)
    if tuple(map(len, flags)) != sizes:
        raise UsageError(f"the action_mask does not have a flag for each action of {space}")
    legal = flags[0]
    for component in flags[1:]:
        legal = np.outer(legal, component).ravel()
    return legal


def _innermost(masks: Any) -> list[Any]:
    if not (isinstance(masks[0], tuple | list) or np.ndim(masks[0])):
        return [masks]
    return [mask for each in masks for mask in _innermost(each)]

"""From bytes to a convolution's input."""

import numpy as np
import torch
from torch import Tensor

from apex_core.arrays import Array, Bytes, kernel


def channels_first(observations: Tensor, height_axis: int) -> Tensor:
    """[batch, planes, height, width]. The stack, and a frame's other axes, make the planes."""
    if observations.ndim == 4:
        return observations
    planes = observations.movedim((2 + height_axis, 3 + height_axis), (-2, -1)).flatten(1, -3)
    return planes.contiguous(memory_format=torch.channels_last)


def subtract(images: Tensor, background: Tensor) -> Tensor:
    """`images - background`, in bf16 under autocast. Whole numbers up to 255 are exact in it."""
    images = images if images.dtype == torch.uint8 else images.float()
    if not torch.is_autocast_enabled("cuda" if images.is_cuda else "cpu"):
        return images - background
    if not images.is_cpu or images.dtype != torch.uint8:
        return images - background.bfloat16()
    # torch takes two slow passes over this on a CPU: a sixth of a small network's update.
    result = torch.empty(images.shape, dtype=torch.bfloat16, memory_format=torch.channels_last)
    _subtract(*map(_rows, (images, background, result.view(torch.int16))))
    return result


def _rows(images: Tensor) -> Array:
    return images.permute(0, 2, 3, 1).flatten(1).contiguous().numpy()


@kernel
def _subtract(images: Bytes, background: Array, out: Array) -> None:
    behind = background[0].astype(np.uint8)
    for row in range(len(images)):
        image, result = images[row], out[row]
        for i in range(image.size):
            difference = np.float32(np.int16(np.int16(image[i]) - behind[i]))
            result[i] = np.int16(difference.view(np.int32) >> 16)  # bf16 is float32's top half.

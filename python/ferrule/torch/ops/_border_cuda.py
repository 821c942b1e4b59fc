"""BorderAlign's kernels in the `cuda` plug-in, on PyTorch's memory and streams."""

import contextlib
import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from ferrule import _core
from ferrule.errors import InputError


@functools.cache
def _kernels() -> _core.GpuBorderAlign:
    return _core.GpuBorderAlign("cuda")


@contextlib.contextmanager
def _queue_of(device: torch.device) -> Iterator[tuple[int, int]]:
    """The device's number and its current stream. The caller's device is restored afterwards."""
    with torch.cuda.device(device):
        yield device.index, torch.cuda.current_stream(device).cuda_stream


def start(*tensors: Tensor, pool_size: int, is_backward: bool) -> bool:
    """Queues a kernel on the features, boxes, results and steps. False if none can run."""
    if any(x.device != tensors[0].device for x in tensors):
        raise InputError("BorderAlign's tensors must be on one device")
    described = [
        (x.data_ptr(), str(x.dtype).removeprefix("torch."), list(x.shape), list(x.stride()))
        for x in tensors
    ]
    with _queue_of(tensors[0].device) as queue:
        return _kernels().start(described, pool_size, is_backward, *queue)

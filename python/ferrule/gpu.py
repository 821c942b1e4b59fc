"""Arrays on a GPU, which come and go by DLPack and are ordered on the caller's stream."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ferrule import _core
from ferrule._arguments import numpy_dtype, whole_number
from ferrule.errors import InputError

# DLPack's numbers.
_CUDA, _CUDA_MANAGED = 2, 13
_DEFAULT_STREAM, _NO_STREAM = 1, -1


def _is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_on_gpu(value: Any) -> bool:  # noqa: ANN401
    if isinstance(value, np.ndarray):
        return False
    if _is_torch(value):
        return bool(value.is_cuda)
    where = getattr(value, "__dlpack_device__", None)
    return where is not None and where()[0] in (_CUDA, _CUDA_MANAGED)


def on_host(value: Any) -> Any:  # noqa: ANN401
    """A GPU tensor of PyTorch's or CuPy's as something that NumPy takes; anything else as it is."""
    if not is_on_gpu(value):
        return value
    if _is_torch(value):
        return value.detach().cpu()
    return value.get() if hasattr(value, "get") else value


def stream_number(stream: Any) -> int:  # noqa: ANN401
    """A cudaStream_t, from itself or from PyTorch's or CuPy's stream. The default one is 0."""
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    number = 0 if handle is None else whole_number("stream", handle, 0)
    return 0 if number == _DEFAULT_STREAM else number


def current_stream(values: Iterable[Any]) -> int:
    """Of the first of these arrays whose library has one."""
    for value in values:
        if isinstance(value, GpuArray):
            return value._stream
        if _is_torch(value):
            return stream_number(sys.modules["torch"].cuda.current_stream(value.device))
        if "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray):
            with value.device:
                return stream_number(sys.modules["cupy"].cuda.get_current_stream())
    return 0


def gpu_tensor(name: str, value: Any, stream: int) -> _core.GpuTensor:  # noqa: ANN401
    """A view that is ready for work on the stream."""
    try:
        if _is_torch(value):
            torch, value = sys.modules["torch"], value.detach().contiguous()
            if stream != current_stream([value]):
                cuda, device = torch.cuda, value.device
                other = (
                    cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)
                )
                other.wait_stream(cuda.current_stream(device))
                # PyTorch reuses memory without regard to streams that it was not told of.
                value.record_stream(other)
            return _core.gpu_tensor(name, torch.utils.dlpack.to_dlpack(value))
        return _core.gpu_tensor(name, value.__dlpack__(stream=stream or _DEFAULT_STREAM))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"input '{name}' cannot be passed by DLPack: {error}") from None


def like_inputs(results: list["GpuArray"], inputs: Iterable[object]) -> list[Any]:
    """As PyTorch's tensors if an input is one."""
    if not any(map(_is_torch, inputs)):
        return results
    return [sys.modules["torch"].from_dlpack(result) for result in results]


class GpuArray:
    """A dense array on a GPU. Any library's `from_dlpack` takes it without a copy."""

    def __init__(self, tensor: _core.GpuTensor, runtime: _core.Runtime, stream: int) -> None:
        self._tensor, self._runtime, self._stream = tensor, runtime, stream

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._tensor.shape())

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._tensor.dtype())

    @property
    def device(self) -> int:
        """Which GPU."""
        return self._tensor.device()

    def numpy(self) -> NDArray[Any]:
        """Waits for it, and copies it to the host."""
        return _core.download(self._runtime, self._tensor, self._stream).view(self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on a GPU cannot reach NumPy without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a GpuArray is passed on only where it is, and without a copy")
        if stream != _NO_STREAM:
            _core.hand_over(self._runtime, self._tensor, self._stream, stream_number(stream))
        return self._tensor.capsule()

    def __repr__(self) -> str:
        return f"<GpuArray {self._tensor.dtype()}{list(self.shape)} on GPU {self.device}>"

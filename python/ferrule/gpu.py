"""Arrays on a GPU, which come and go by DLPack and are ordered on the caller's stream."""

import sys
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


def _current_stream(value: Any) -> int:  # noqa: ANN401
    if isinstance(value, GpuArray):
        return value._stream
    if "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray):
        with value.device:
            return stream_number(sys.modules["cupy"].cuda.get_current_stream())
    return 0


class Exchange:
    """The GPU arrays of one call, the stream that it is ordered on, and how its results go back."""

    def __init__(self, inputs: dict[str, Any], stream: object) -> None:
        self._inputs = inputs
        self._torch_stream = None
        if (tensor := next(filter(_is_torch, inputs.values()), None)) is not None:
            self._torch_stream = sys.modules["torch"].cuda.current_stream(tensor.device)
        if stream is None and self._torch_stream is None:
            self.stream = _current_stream(next(iter(inputs.values()), None))
        else:
            self.stream = stream_number(self._torch_stream if stream is None else stream)
        self._is_torchs = self.stream == stream_number(self._torch_stream)

    def views(self) -> dict[str, _core.GpuTensor]:
        """Ready for work on the stream."""
        views = {}
        for name, value in self._inputs.items():
            try:
                views[name] = _core.gpu_tensor(name, self._capsule(value))
            except (BufferError, RuntimeError, TypeError, ValueError) as error:
                raise InputError(f"input '{name}' cannot be passed by DLPack: {error}") from None
        return views

    def _capsule(self, value: Any) -> object:  # noqa: ANN401
        if not _is_torch(value):
            return value.__dlpack__(stream=self.stream or _DEFAULT_STREAM)
        torch, value = sys.modules["torch"], value.detach().contiguous()
        if not self._is_torchs:
            other = torch.cuda.default_stream(value.device)
            if self.stream:
                other = torch.cuda.ExternalStream(self.stream, value.device)
            other.wait_stream(self._torch_stream)
            # PyTorch reuses memory without regard to streams that it was not told of.
            value.record_stream(other)
        return torch.utils.dlpack.to_dlpack(value)

    def results(self, tensors: list[_core.GpuTensor], runtime: _core.Runtime) -> list[Any]:
        """As PyTorch's tensors if an input is one."""
        arrays = [GpuArray(tensor, runtime, self.stream) for tensor in tensors]
        if self._torch_stream is None:
            return arrays
        sources = [tensor.capsule() for tensor in tensors] if self._is_torchs else arrays
        return [sys.modules["torch"].from_dlpack(source) for source in sources]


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

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

_Info = tuple[str, str, tuple[int | str | None, ...] | None]
_Feed = list[tuple[str, NDArray[Any], str]]

_Picture = tuple[bytes, bool] | tuple[NDArray[Any], str]
_Box = tuple[float, float, float, float]
_Prediction = tuple[str, float, int, _Box | None, NDArray[Any] | None]
_Selection = tuple[float | None, float | None, int | None]

BATCH_SIZE: int
MAX_PIXELS: int
PLAN_CACHE_BYTES: int

class Model:
    def inputs(self) -> list[_Info]: ...
    def outputs(self) -> list[_Info]: ...
    def operators(self) -> dict[str, int]: ...
    def partitions(self, backend: str, precision: str, /) -> list[tuple[str, list[str], str]]: ...
    def export(
        self,
        path: bytes,
        target: str,
        precision: str,
        shapes: dict[str, tuple[list[int], ...]],
        opset: int,
        dialect: str,
        /,
    ) -> None: ...
    def save(self, path: bytes, external_data: bool, /) -> None: ...

class GraphBuilder:
    def input(self, name: str, dtype: str, dims: Sequence[int | str], /) -> int: ...
    def constant(self, array: NDArray[Any], dtype: str, name: str, /) -> int: ...
    def node(
        self,
        op: str,
        inputs: list[int | None],
        attributes: dict[str, Any],
        outputs: int,
        name: str,
        /,
    ) -> list[int]: ...
    def capture(self, outer: GraphBuilder, value: int, /) -> int: ...
    def choose(
        self, condition: int, if_true: GraphBuilder, if_false: GraphBuilder, name: str, /
    ) -> list[int]: ...
    def type_of(self, value: int, /) -> _Info: ...
    def output(self, name: str, value: int, dims: Sequence[int | str], /) -> None: ...
    def finish(self) -> Model: ...

class Runtime:
    def infer(self, feed: _Feed, /) -> list[NDArray[Any]]: ...
    def profile(
        self, feed: _Feed, /
    ) -> list[tuple[str, str, str, tuple[int, ...], float, float]]: ...
    def warm_up(self, requests: list[dict[str, list[int]]], /) -> None: ...
    def inputs(self) -> list[_Info]: ...
    def outputs(self) -> list[_Info]: ...
    def backend(self) -> str: ...
    def threads(self) -> int: ...
    def partitions(self) -> list[tuple[str, list[str], str]]: ...

class Quantizer:
    def add(self, feed: _Feed, /) -> None: ...
    def finish(self) -> Model: ...

class Report:
    def fields(
        self,
    ) -> tuple[bool, float, float, list[str], list[tuple[Any, ...]], list[float], int]: ...
    def save_html(self, path: bytes, /) -> None: ...
    def save_culprits(self, folder: bytes, /) -> None: ...

def verify(
    model: Model,
    samples: Callable[[], _Feed | None] | None,
    backend: str,
    precision: str,
    max_error: float | None,
    threads: int,
    shapes: dict[str, tuple[list[int], ...]],
    backend_options: dict[str, str],
    progress: Callable[[str, float], object] | None,
    /,
) -> Report: ...
def optimize(
    model: Model,
    samples: Callable[[], _Feed | None],
    max_error: float,
    backends: list[str],
    precisions: list[str],
    time_limit: float,
    threads: int,
    shapes: dict[str, tuple[list[int], ...]],
    progress: Callable[[str, float], object] | None,
    /,
) -> tuple[Model, list[tuple[Any, ...]], str]: ...
def deployment(
    model: Model, /
) -> tuple[str, str, dict[str, tuple[list[int], ...]], float | None]: ...

class Predictor:
    def predict(self, picture: _Picture, selection: _Selection, /) -> list[_Prediction]: ...
    def predict_batch(
        self, pictures: list[_Picture], selection: _Selection, /
    ) -> list[list[_Prediction] | str]: ...
    def preprocess(self, picture: _Picture, /) -> dict[str, NDArray[Any]]: ...
    def task(self) -> str: ...
    def runtime(self) -> Runtime: ...

def make_predictor(
    model: Model,
    preset: bytes,
    labels: list[bytes],
    batch_size: int,
    max_pixels: int,
    backend: str,
    precision: str,
    threads: int,
    shapes: dict[str, tuple[list[int], ...]],
    fallback: bool,
    backend_options: dict[str, str],
    /,
) -> Predictor: ...
def with_preset(model: Model, preset: bytes, labels: list[bytes], /) -> Model: ...
def has_preset(model: Model, /) -> bool: ...
def load_labels(path: bytes, /) -> list[str]: ...
def load_picture(source: bytes, is_path: bool, max_pixels: int, /) -> NDArray[Any]: ...
def save_picture(path: bytes, pixels: NDArray[Any], dtype: str, /) -> None: ...
def draw(pixels: NDArray[Any], dtype: str, predictions: list[_Prediction], /) -> NDArray[Any]: ...
def make_quantizer(
    model: Model,
    target: str,
    method: str,
    percentile: float,
    keep: list[str],
    threads: int,
    headroom: float,
    /,
) -> Quantizer: ...
def load(path: bytes, simplify: bool, limits: dict[str, int], /) -> Model: ...
def load_paddle(
    program: bytes, weights: bytes, simplify: bool, limits: dict[str, int], /
) -> Model: ...
def load_from_memory(
    model: bytes, weights: bytes, simplify: bool, limits: dict[str, int], /
) -> Model: ...
def make_runtime(
    source: Model | bytes,
    backend: str,
    precision: str,
    threads: int,
    shapes: dict[str, tuple[list[int], ...]],
    fallback: bool,
    plan_cache_bytes: int,
    limits: dict[str, int],
    backend_options: dict[str, str],
    /,
) -> Runtime: ...
def register_engine(name: str, target: str, options: list[str], bridge: object, /) -> None: ...
def has_vnni() -> bool: ...
def backends() -> list[str]: ...
def version() -> str: ...
def run_command_line(arguments: list[bytes], /) -> int: ...
def border_align_forward(
    features: object, boxes: object, pool_size: int, results: object, steps: object, threads: int, /
) -> None: ...
def border_align_backward(
    gradient: object, boxes: object, pool_size: int, result: object, steps: object, threads: int, /
) -> None: ...

class GpuBorderAlign:
    def __init__(self, plugin: str, /) -> None: ...
    def start(
        self,
        tensors: list[tuple[int, str, list[int], list[int]]],
        pool_size: int,
        is_backward: bool,
        device: int,
        stream: int,
        /,
    ) -> bool: ...


"""Converts models for ncnn with its own converter, pnnx, and keeps the results."""

import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from contenders import Entrant, Feed, Outputs, UnableError
from model_files import Source, is_current
from timing import started


def from_torchscript(source: Source, folder: Path) -> Path:
    """From this pnnx keeps attention whole, which ncnn runs twice as fast as its pieces."""
    from export_models import write_torchscript

    write_torchscript(source.network, source.size, path := folder / "model.pt")
    return path


def from_onnx(source: Source, folder: Path) -> Path:
    return Path(shutil.copy(source.onnx(), folder / "model.onnx"))


def from_simplified_onnx(source: Source, folder: Path) -> Path:
    """ncnn has no strided slice, as YOLOX starts with. Ferrule folds those into a convolution."""
    import onnx

    import ferrule

    ferrule.export(ferrule.load(source.onnx()), path := folder / "model.onnx", opset=17)
    model = onnx.load(path)
    for node in model.graph.node:  # pnnx does not know this default
        if node.op_type == "Resize" and all(each.name != "mode" for each in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("mode", "nearest"))
    onnx.save(model, path)
    return path


def run_pnnx(path: Path, feed: Feed) -> Path:
    # Importing the package would import PyTorch.
    pnnx = str(importlib.metadata.distribution("pnnx").locate_file("pnnx/pnnx"))
    shapes = ",".join(str(list(x.shape)).replace(" ", "") for x in feed.values())
    command = [pnnx, path.name, f"inputshape={shapes}", "fp16=0"]
    if subprocess.run(command, cwd=path.parent, capture_output=True).returncode != 0:
        raise UnableError("pnnx fails")
    return path.with_suffix(".ncnn.param")


def convert(source: Source, feed: Feed, check: Callable[[Outputs], float]) -> Path:
    """The .param file from the first route whose FP32 outputs pass `check`. The batch is one."""
    try:
        cache = source.folder / f"pnnx-{importlib.metadata.version('pnnx')}"
    except importlib.metadata.PackageNotFoundError:
        raise UnableError("pnnx is not installed") from None
    model = source.onnx()
    param, refusal = cache / f"{model.stem}.param", cache / f"{model.stem}.unable"
    if is_current(param, model):
        return param
    if is_current(refusal, model):
        raise UnableError(refusal.read_text())
    cache.mkdir(parents=True, exist_ok=True)
    reasons = []
    routes = [from_torchscript] if source.network else []
    for route in (*routes, from_onnx, from_simplified_onnx):
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            try:
                made = run_pnnx(route(source, Path(folder).resolve()), feed)
                with started(Entrant("ncnn", made), feed) as worker:
                    check(worker.outputs)
            except Exception as reason:  # the tracer has no error type of its own
                reasons.append(f"{route.__name__.replace('_', ' ')}, {str(reason)[:100]}")
                print(f"ncnn on {source.name}: {reasons[-1]}", file=sys.stderr)
                continue
            made.with_suffix(".bin").rename(param.with_suffix(".bin"))
            return made.rename(param)
    refusal.write_text("; ".join(reasons))
    raise UnableError(refusal.read_text())

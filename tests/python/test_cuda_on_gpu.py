"""What only a real GPU can show: whole networks, and living with PyTorch."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from backend_list import skip_if_missing
from graphs import assert_close, onnxruntime_outputs
from test_engine_runtime import FREE, image, plain, python, with_a_gap

import ferrule

pytestmark = [pytest.mark.gpu, pytest.mark.heavy]

LIMITS = [(None, 1e-4), ("fp16", 1e-2)]


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    skip_if_missing("cuda")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


def check(path, x, precision, limit):
    report = ferrule.verify(path, "cuda", precision, samples=[x], max_error=limit)
    assert report.ok, report


@pytest.mark.parametrize(("precision", "limit"), LIMITS)
@pytest.mark.parametrize(
    ("file", "shape", "high"),
    [
        ("yolox_nano/yolox_nano.onnx", (1, 3, 416, 416), 255),
        ("yunet/yunet_n_dynamic.onnx", (2, 3, 160, 224), 255),
        ("waste_cls/model.onnx", (1, 3, 96, 96), 1),
        ("ppocr_cls", (2, 3, 48, 192), 1),
        ("ppocrv3_det", (1, 3, 192, 384), 1),
    ],
)
def test_float_models(file, shape, high, precision, limit, shared):
    x = high * np.random.default_rng(0).random(shape, np.float32)
    check(shared / "models" / file, x, precision, limit)


@pytest.mark.parametrize(
    ("file", "shape", "high"),
    [
        ("squeezenet_fp16/SqueezeNet_fp16.onnx", (1, 3, 224, 224), 255),
        ("retinaface_qdq/RetinaFace_int.onnx", (1, 3, 640, 640), 128),
        ("waste_cls/model_int8.onnx", (1, 3, 96, 96), 1),
        ("ppocr_cls_quant", (2, 3, 48, 192), 1),
        ("ppocrv3_det_quant", (1, 3, 192, 384), 1),
    ],
)
def test_models_that_are_narrow_already(file, shape, high, shared):
    """A code that rounds the other way moves all that follows, so INT8 has verify's own limit."""
    model = ferrule.load(shared / "models" / file)
    x = (high * np.random.default_rng(0).random(shape)).astype(model.inputs[0].dtype)
    check(model, x, None, 1e-2 if "fp16" in file else None)


@pytest.mark.parametrize(("precision", "limit"), [*LIMITS, ("tf32", 1e-2)])
@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2", "vit_b_16"])
def test_torchvision(name, precision, limit):
    from export_models import export

    path = export(name, Path(__file__).parents[2] / "build/models")
    check(path, image(1, 3, 224, 224), precision, limit)
    runtime = ferrule.Runtime(path, "cuda", precision, fallback=False)
    # Were a library's results all refused as wrong, the plain kernels would still give right ones.
    steps = runtime.profile(image(1, 3, 224, 224))
    plain_flops = sum(step.flops for step in steps if step.kernel.startswith("direct"))
    assert plain_flops < 0.2 * sum(step.flops for step in steps)


@pytest.mark.parametrize("model", [plain, with_a_gap])
def test_work_is_ordered_on_pytorchs_stream(model, torch, tmp_path):
    path, x = model(tmp_path), image(1, 4, 32, 32)
    runtime = ferrule.Runtime(path, "cuda")
    source, side = torch.from_numpy(x).cuda(), torch.cuda.Stream()
    for current, given in [(None, None), (side, None), (None, side), (side, 0)]:
        torch.cuda.synchronize()
        with torch.cuda.stream(current):
            late = torch.zeros_like(source, memory_format=torch.channels_last)
            torch.cuda._sleep(100_000_000)
            (y,) = runtime.infer(late.copy_(source), stream=given)
            assert y.is_cuda
            assert_close([(y * 1).cpu().numpy()], onnxruntime_outputs(path, {"x0": x}), 1e-4)


def test_threads_with_streams_share_a_runtime(torch, tmp_path):
    path = plain(tmp_path, FREE)
    runtime = ferrule.Runtime(path, "cuda")

    def run(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            results = [runtime.infer(torch.from_numpy(x).cuda())[0] for _ in range(20)]
            return [y.cpu().numpy() for y in results]

    inputs = [image(1 + i % 2, 4, 8 + i, 9) for i in range(6)]
    with ThreadPoolExecutor(6) as pool:
        for x, results in zip(inputs, pool.map(run, inputs), strict=True):
            assert_close(results, 20 * onnxruntime_outputs(path, {"x0": x}), 1e-4)


@pytest.mark.parametrize("order", [1, -1], ids=["ferrule first", "torch first"])
def test_either_may_load_the_libraries_first(order, torch, tmp_path):
    uses = [
        "import ferrule; assert ferrule.verify(sys.argv[1], 'cuda').ok",
        "import torch; x = torch.ones(1, 8, 8, 8).cuda(); print(torch.conv2d(x, x @ x).item())",
    ][::order]
    said = python("; ".join(["import sys", *uses, *uses]), plain(tmp_path))
    assert said.split() == ["4096.0"] * 2

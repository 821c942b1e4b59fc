"""The cross-built executable under qemu-user, judged by ONNX Runtime and by the host's build."""

import json
import os
import subprocess

import numpy as np
import pytest
from onnx import helper
from support import quantized_layers as layers
from support.graphs import Graph, assert_close, onnxruntime_outputs
from support.quantized_graphs import with_unsigned_weights
from support.small_networks import built, mobilenet_v3, resnet, vit

import ferrule

EXECUTABLE = os.environ.get("FERRULE_AARCH64")
KERNELS = {"cortex-a76": "neondot", "cortex-a53": "neon"}

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not EXECUTABLE, reason="`make test-aarch64` builds for these and runs them"),
]


class Emulated:
    def __init__(self, processor, folder):
        self.processor, self.folder = processor, folder

    def __call__(self, *words):
        qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", self.processor]
        done = subprocess.run([*qemu, EXECUTABLE, *map(str, words)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def infer(self, path, feed):
        words = ["run", path, "--threads", 2, "--json", "-o", self.folder / "outputs"]
        for i, (name, array) in enumerate(feed.items()):
            np.save(self.folder / f"{i}.npy", array)
            words += ["-i", f"{name}={self.folder}/{i}.npy"]
        return [np.load(output["file"]) for output in json.loads(self(*words))["outputs"]]


@pytest.fixture(params=KERNELS)
def arm(request, tmp_path, monkeypatch):
    monkeypatch.delenv("FERRULE_ISA", raising=False)
    return Emulated(request.param, tmp_path)


def uniform_feed(path, low, high):
    [image] = ferrule.load(path).inputs
    return {image.name: np.random.default_rng(0).uniform(low, high, image.shape).astype(np.float32)}


def test_the_kernels_suit_the_processor_and_can_be_capped(arm, monkeypatch):
    assert f"with {KERNELS[arm.processor]} kernels" in arm("backends")
    for cap in ("neon", "portable"):
        monkeypatch.setenv("FERRULE_ISA", cap)
        assert "with neon kernels" in arm("backends")


def test_a_real_model_in_fp32(arm, shared):
    path = shared / "models/yolox_nano/yolox_nano.onnx"
    feed = uniform_feed(path, 0, 255)
    assert_close(arm.infer(path, feed), onnxruntime_outputs(path, feed), 2e-4)


@pytest.mark.parametrize(
    ("file", "low", "high"),
    [("retinaface_qdq/RetinaFace_int.onnx", -117, 138), ("waste_cls/model_int8.onnx", 0, 1)],
)
def test_a_real_model_in_int8(file, low, high, arm, shared):
    path = shared / "models" / file
    feed = uniform_feed(path, low, high)
    expected = onnxruntime_outputs(with_unsigned_weights(path), feed)
    for got, want in zip(arm.infer(path, feed), expected, strict=True):
        assert np.abs(got - want).mean() < 0.01 * np.abs(want).mean()


@pytest.mark.parametrize("network", [resnet, mobilenet_v3, vit])
def test_small_networks(network, arm, tmp_path):
    g = built(network)
    path = g.save(tmp_path)
    assert_close(arm.infer(path, g.feed), onnxruntime_outputs(path, g.feed), 2e-4)


def test_integer_networks_without_rounding_errors_give_the_same_bits(arm, tmp_path):
    compared = 0
    for seed in range(30):
        g = layers.network(layers.Quantized(seed, exact=True))
        path = g.save(tmp_path)
        # A convolution that stays float may take a kernel that does round.
        if '"winograd' in arm("bench", path, "--profile", "--json", "--runs", 1):
            continue
        assert_close(arm.infer(path, g.feed), onnxruntime_outputs(path, g.feed), 0)
        compared += 1
    assert compared >= 20


def test_floats_out_of_range_become_the_same_integers_as_on_the_host(arm, tmp_path):
    """The processors' own conversions differ here."""
    g = Graph()
    sizes = [0.5, 1.5, 2.5, 127.5, 200, 300, 7e4, 2**31, 2**32, 1e12, 2**63, 2**64, np.inf, np.nan]
    x = g.input(np.array([sizes, np.negative(sizes)], np.float32))
    for name in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)):
        g.output(g.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(name))))
    for zero in (np.int8(-3), np.uint8(3)):
        g.output(g.QuantizeLinear(x, 1.0, zero))
    path = g.save(tmp_path)
    assert_close(arm.infer(path, g.feed), ferrule.Runtime(path).infer(g.feed))


def test_a_jpeg_gives_the_same_detections_as_on_the_host(arm, shared, tmp_path):
    from PIL import Image

    Image.open(shared / "photos/coffee.png").convert("RGB").save(photo := tmp_path / "coffee.jpg")
    model = shared / "models/yolox_nano/yolox_nano.onnx"
    result = json.loads(arm("predict", model, photo, "--preset", "yolox", "--json"))
    expected = ferrule.Predictor(model, preset="yolox").predict(photo)
    assert len(result["predictions"]) == len(expected) > 0
    for got, want in zip(result["predictions"], expected, strict=True):
        assert got["score"] == pytest.approx(want.score, abs=1e-3)
        assert got["box"] == pytest.approx(want.box, abs=0.1)

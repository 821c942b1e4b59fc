"""Optimizes models on crops of some photos, and checks and times the result on others.

Needs FERRULE_TEST_DATA, with models/ and photos/. "espcn" is a super-resolution network with seeded
weights. Other names than that and the two detectors are timm's, with their pretrained weights.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
from contenders import Entrant
from numpy.typing import NDArray
from PIL import Image
from timing import measure

import ferrule

DETECTORS = {"yolox_nano": ("yolox_nano.onnx", 416), "yunet": ("yunet_n_dynamic.onnx", 320)}
SEEN = ("coffee.png", "rocket.jpg", "astronaut.png", "text.png")
UNSEEN = ("chelsea.png", "page.png")


def crops(photos: list[Path], count: int, size: int, is_bgr: bool) -> list[NDArray[np.float32]]:
    random = np.random.default_rng(0)
    samples = []
    for i in range(count):
        photo = Image.open(photos[i * len(photos) // count]).convert("RGB")
        side = int(min(photo.size) * random.uniform(0.6, 1))
        x, y = (int(random.integers(0, whole - side + 1)) for whole in photo.size)
        pixels = np.asarray(photo.resize((size, size), box=(x, y, x + side, y + side)))
        scaled = pixels[..., ::-1] if is_bgr else (pixels - [124, 116, 104]) / [58, 57, 57]
        samples.append(np.ascontiguousarray(scaled.transpose(2, 0, 1)[None], np.float32))
    return samples


def converted(name: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        import timm
        import torch

        nn = torch.nn
        torch.manual_seed(0)
        if name == "espcn":
            network = nn.Sequential(
                *(nn.Conv2d(3, 64, 5, padding=2), nn.ReLU()),
                *(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()),
                *(nn.Conv2d(64, 32, 3, padding=1), nn.ReLU()),
                *(nn.Conv2d(32, 27, 3, padding=1), nn.PixelShuffle(3)),
            )
        else:
            network = timm.create_model(name, pretrained=True)
        ferrule.from_torch(network.eval(), (torch.zeros(1, 3, 224, 224),)).save(path)
    return path


def pooled_error(best: ferrule.Model, original: Path, samples: list[NDArray[np.float32]]) -> float:
    """Of each output as a whole, against ONNX Runtime on the original."""
    import onnxruntime

    session, runtime = onnxruntime.InferenceSession(original), ferrule.Runtime(best)
    results = [runtime.infer(x) for x in samples]
    expected = [session.run(None, {runtime.inputs[0].name: x}) for x in samples]
    pairs = zip(zip(*results, strict=True), zip(*expected, strict=True), strict=True)
    return max(float(np.linalg.norm(np.subtract(a, b)) / np.linalg.norm(b)) for a, b in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=[*DETECTORS, "resnet18.a1_in1k", "resnet50.a1_in1k", "espcn"]
    )
    parser.add_argument("--max-error", type=float, default=0.02)
    parser.add_argument("--backends", nargs="+")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=Path("build/models"))
    arguments = parser.parse_args()
    data = Path(os.environ["FERRULE_TEST_DATA"])
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        file, size = DETECTORS.get(name, ("", 224))
        path = data / "models" / name / file if file else converted(name, arguments.folder)
        seen, unseen = (
            crops([data / "photos" / each for each in photos], 8, size, is_bgr=bool(file))
            for photos in (SEEN, UNSEEN)
        )
        start = time.perf_counter()
        best = ferrule.optimize(
            path, seen, arguments.max_error, arguments.backends, threads=arguments.threads
        )
        print(f"{name}: {best.summary} The search took {time.perf_counter() - start:.0f} s.")
        for each in best.candidates:
            numbers = f"{(each.seconds or 0) * 1e3:7.2f} ms, error {each.error or 0:.2g}"
            print(
                f"  {each.backend:12}{each.precision} {len(each.wide_layers):3} wide {numbers}",
                each.rejection,
            )
        print(f"  The error on unseen photos is {pooled_error(best, path, unseen):.2g}.")
        saved = arguments.folder / f"{name}.optimized.onnx"
        best.save(saved)
        files = {"ferrule:": saved, "onnxruntime": path}
        entrants = [Entrant(engine, file, arguments.threads) for engine, file in files.items()]
        timed, _ = measure(entrants, {best.inputs[0].name: unseen[0]}, loads=2, turns=8)
        ours, theirs = (each.latency * 1e3 for each in timed)
        print(f"  It takes {ours:.2f} ms, ONNX Runtime {theirs:.2f}: {theirs / ours:.2f}x.")


if __name__ == "__main__":
    main()

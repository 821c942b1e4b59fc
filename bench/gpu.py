"""Times the `cuda` backend against torch.compile in FP16, with the inputs already on the GPU.

Each contender has a process of its own, so that its device memory can be told apart.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ferrule

NETWORKS = ["resnet50", "mobilenet_v2", "vit_b_16"]
BATCHES = [1, 64]
ROUNDS, ROUND_SECONDS = 9, 0.2

Figures = dict[str, Any]


def images(batch: int, seed: int = 0) -> Any:  # noqa: ANN401
    return np.random.default_rng(seed).standard_normal((batch, 3, 224, 224), np.float32)


def measure(prepare: Callable[[], Callable[[], Any]], output: Path) -> Figures:
    """The median time of a call in a queue of calls, and the memory that it all came to hold."""
    import torch

    free, _ = torch.cuda.mem_get_info()
    start = time.perf_counter()
    call = prepare()
    for _ in range(10):
        call()
    np.save(output, call().float().cpu().numpy())
    load = time.perf_counter() - start

    def seconds_each(calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    calls = math.ceil(ROUND_SECONDS / seconds_each(20))
    seconds = statistics.median(seconds_each(calls) for _ in range(ROUNDS))
    torch.cuda.empty_cache()
    held = free - torch.cuda.mem_get_info()[0]
    return {"ms": 1e3 * seconds, "mb": held / 2**20, "first_load": load}


def run_torch(name: str, batch: str, output: str) -> Figures:
    import torch
    import torch._inductor.config
    from export_models import build

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    layout = {"device": "cuda", "dtype": torch.half, "memory_format": torch.channels_last}
    model, _ = build(name, 224)
    x = torch.from_numpy(images(int(batch))).to(**layout)

    def prepare() -> Callable[[], Any]:
        compiled = torch.compile(model.to(**layout), mode="reduce-overhead")
        return lambda: compiled(x)

    return measure(prepare, Path(output))


def run_ferrule(path: str, cache: str, output: str) -> Figures:
    import torch

    model = ferrule.load(path)
    x = torch.from_numpy(images(int((model.inputs[0].shape or [1])[0] or 1))).cuda()
    runtimes = []

    def prepare() -> Callable[[], Any]:
        runtime = ferrule.Runtime(model, "cuda", "fp16", backend_options={"cache_folder": cache})
        runtimes.append(runtime)
        return lambda: runtime.infer(x)[0]

    figures = measure(prepare, Path(output))
    slowest = sorted(runtimes[0].profile(x), key=lambda step: -step.seconds)[:8]
    steps = [f"{s.ops} {list(s.shape)} on {s.kernel}: {1e3 * s.seconds:.3f} ms" for s in slowest]
    return figures | {"slowest": steps}


def load_again(path: str, cache: str) -> Figures:
    """In a new process, so starting CUDA and its libraries counts."""
    start = time.perf_counter()
    ferrule.Runtime(path, "cuda", "fp16", backend_options={"cache_folder": cache})
    return {"second_load": time.perf_counter() - start}


JOBS: dict[str, Callable[..., Figures]] = {
    job.__name__: job for job in (run_torch, run_ferrule, load_again)
}


def apart(job: Callable[..., Figures], *arguments: object) -> Figures:
    command = [sys.executable, __file__, "--job", job.__name__, *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return dict(json.loads(done.stdout.splitlines()[-1]))


def quantized(path: Path, batch: int) -> Path:
    target = path.with_suffix(".cuda-int8.onnx")
    ferrule.quantize(path, [images(batch, seed=1)], target="cuda").save(target)
    return target


def compare(name: str, batch: int, folder: Path, int8: bool) -> Figures:
    """The errors are against `cpu` in FP32."""
    from export_models import export

    path = export(name, folder, batch=batch)
    (expected,) = ferrule.Runtime(path).infer(images(batch))
    with tempfile.TemporaryDirectory() as cache:
        output = Path(cache, "output.npy")

        def judged(figures: Figures) -> Figures:
            error = np.linalg.norm(np.load(output) - expected) / np.linalg.norm(expected)
            return figures | {"error": float(error)}

        row: Figures = {"network": name, "batch": batch}
        row["torch"] = judged(apart(run_torch, name, batch, output))
        row["fp16"] = judged(apart(run_ferrule, path, cache, output)) | apart(
            load_again, path, cache
        )
        if int8:
            row["int8"] = judged(apart(run_ferrule, quantized(path, batch), cache, output))
    return row


def targets(rows: list[Figures]) -> list[tuple[str, float, bool]]:
    """What the engine aims for, what was measured, and whether that meets it."""
    gains = [row["torch"]["ms"] / row["fp16"]["ms"] for row in rows]
    mean, load = statistics.geometric_mean(gains), max(row["fp16"]["second_load"] for row in rows)
    memory = max(row["fp16"]["mb"] / row["torch"]["mb"] for row in rows)
    int8 = [row["fp16"]["ms"] / row["int8"]["ms"] for row in rows if "int8" in row]
    return [
        ("speed over torch.compile, geometric mean: at least 1.2", mean, mean >= 1.2),
        ("the same, at worst: at least 0.95", min(gains), min(gains) >= 0.95),
        *(("INT8 over FP16: at least 1.4", gain, gain >= 1.4) for gain in int8),
        ("seconds of a second load, at worst: under 2", load, load < 2),
        ("device memory over torch.compile's, at worst: at most 1", memory, memory <= 1),
    ]


def markdown(rows: list[Figures]) -> str:
    lines = ["| network | batch | engine | ms | MiB | error | first load, s |", "| --- " * 7 + "|"]
    steps = []
    for row in rows:
        for key, engine in [
            ("torch", "torch.compile"),
            ("fp16", "Ferrule"),
            ("int8", "Ferrule INT8"),
        ]:
            if not (one := row.get(key)):
                continue
            lines.append(
                f"| {row['network']} | {row['batch']} | {engine} | {one['ms']:.3f} | "
                f"{one['mb']:.0f} | {one['error']:.1e} | {one['first_load']:.0f} |"
            )
            if "slowest" in one:
                steps += [
                    "",
                    f"The slowest steps of {row['network']} at {row['batch']}, {key}:",
                    "",
                ]
                steps += [f"- {step}" for step in one["slowest"]]
    lines += ["", "| target | measured | met |", "| --- " * 3 + "|"]
    lines += [
        f"| {aim} | {got:.2f} | {'yes' if met else 'NO'} |" for aim, got, met in targets(rows)
    ]
    return "\n".join(lines + steps)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS, help="torchvision's names")
    parser.add_argument("--batches", nargs="+", type=int, default=BATCHES)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "build/models")
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps(JOBS[options.job[0]](*options.job[1:])))
        return 0
    if "cuda" not in ferrule.backends():
        parser.error("the backend 'cuda' is not usable here; `ferrule backends` says why")
    rows = [
        compare(name, batch, options.folder, int8=(name, batch) == ("resnet50", 64))
        for name in options.networks
        for batch in options.batches
    ]
    print(markdown(rows))
    return 0 if all(met for _, _, met in targets(rows)) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Runs the GPU tests, the benchmark and compute-sanitizer, and writes what they find as it comes.

The smallest things come first. Each stage has a process and a time limit of its own, so one that
fails, crashes or hangs costs only itself.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SIMULATED = "cuda-simulated"
# Between them these launch every custom kernel.
SANITIZED = "random_layers or small_networks or border or fallback_passes"


@dataclass(frozen=True)
class Stage:
    title: str
    command: list[str]
    share: float
    """The most that it may take of the whole time."""


def pytest(marks: str, names: str, workers: int) -> list[str]:
    """A worker that crashes is replaced, and the test that it ran counts as failed."""
    options = f"-q --tb=short -rfEs --maxfail=40 -n {workers} --max-worker-restart=20"
    options += " --skip-unimportable"
    return [sys.executable, "-m", "pytest", *options.split(), "-m", marks, "-k", names]


def stages(is_rehearsal: bool) -> list[Stage]:
    workers = min(len(os.sched_getaffinity(0)), 8)

    def tests(marks: str, names: str = "test") -> list[str]:
        if is_rehearsal:
            return pytest(marks, f"{SIMULATED} and {names}", workers)
        return pytest(f"gpu and {marks}", names, workers)

    def speed(*words: str) -> list[str]:
        return [sys.executable, str(ROOT / "bench/gpu.py"), *words]

    first = [
        Stage("Backends", [sys.executable, "-m", "ferrule", "backends"], 0.05),
        Stage("Single layers", tests("not heavy", "first_steps"), 0.1),
        Stage("Operators, layers and small networks", tests("not heavy", "not first_steps"), 0.35),
    ]
    if is_rehearsal:
        return first
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or str(toolkit / "compute-sanitizer")
    sanitizer = [program, "--error-exitcode=1", "--report-api-errors=no"]
    sanitizer += ["--kernel-name", "kns=ferrule"]
    return [
        *first,
        Stage("Speed of ResNet-50", speed("resnet50"), 0.4),
        Stage("Whole networks and PyTorch's tensors", tests("heavy"), 0.3),
        *(Stage(f"Speed of {name}", speed(name), 0.3) for name in ("mobilenet_v2", "vit_b_16")),
        *(
            Stage(tool, [*sanitizer, f"--tool={tool}", *pytest("gpu", SANITIZED, 0)], 0.3)
            for tool in ("memcheck", "racecheck", "synccheck")
        ),
    ]


def run(stage: Stage, seconds: float, report: Path) -> str:
    """Appends the stage's output to the report, and returns its outcome."""
    if seconds < 1:
        return "not run: no time was left"
    if not shutil.which(stage.command[0]):
        return f"not run: {Path(stage.command[0]).name} is not installed"
    # The archive that `make dist` makes for offline machines has Ferrule and the judges there.
    path = os.pathsep.join(filter(None, [str(ROOT / "packages"), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
    with report.open("a") as file:
        process = subprocess.Popen(
            stage.command,
            cwd=ROOT,
            env=environment,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return f"FAILED: stopped after {seconds:.0f} s"
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if status < 0:
        return f"FAILED: {signal.Signals(-status).name}"
    return "FAILED" if status else "passed"


def write_report(chosen: list[Stage], seconds: float, report: Path) -> bool:
    """Returns whether none failed."""
    report.write_text("# Ferrule on this GPU\n")
    deadline, outcomes = time.monotonic() + seconds, []

    def append(text: str) -> None:
        with report.open("a") as file:
            file.write(text)

    for stage in chosen:
        append(f"\n## {stage.title}\n\n```\n")
        outcome = run(stage, min(stage.share * seconds, deadline - time.monotonic()), report)
        append(f"\n```\n\n{outcome}\n")
        print(f"{stage.title}: {outcome}", flush=True)
        outcomes.append(outcome)
    return not any(outcome.startswith("FAILED") for outcome in outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "build/gpu-report.md")
    parser.add_argument("--minutes", type=float, default=8, help="the limit for all stages")
    parser.add_argument("--rehearse", action="store_true", help="the tests, on the simulated GPU")
    arguments = parser.parse_args()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    passed = write_report(stages(arguments.rehearse), 60 * arguments.minutes, arguments.output)
    print(f"The report is {arguments.output}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

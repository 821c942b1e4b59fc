"""Runs every GPU test, compute-sanitizer and the benchmark, and writes what they found."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ferrule

ROOT = Path(__file__).parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "gpu"]
# Between them these launch every own kernel.
SANITIZED = ["-k", "drawn_layers or small_networks or border or fallback_passes"]
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck"]
KEPT_LINES = 150


def section(title: str, command: list[str], is_markdown: bool = False) -> tuple[str, bool]:
    """Runs the command, which shows its output as it goes. Also says whether it passed."""
    print(f"== {title}", flush=True)
    lines = []
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    said = "".join(lines[-KEPT_LINES:])
    passed = process.returncode == 0
    body = said if is_markdown else f"```\n{said}```\n"
    return f"## {title}: {'passed' if passed else 'FAILED'}\n\n{body}", passed


def not_run(title: str, reason: str) -> tuple[str, bool]:
    return f"## {title}: not run\n\n{reason}\n", True


def sanitizer_sections() -> list[tuple[str, bool]]:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if program is None:
        return [not_run("compute-sanitizer", "It is not installed.")]
    options = ["--error-exitcode=1", "--report-api-errors=no", "--kernel-name", "kns=ferrule"]
    return [
        section(
            f"compute-sanitizer {tool}", [program, f"--tool={tool}", *options, *PYTEST, *SANITIZED]
        )
        for tool in SANITIZER_TOOLS
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "build/gpu-report.md")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)
    parts: list[tuple[str, bool]] = []

    def add(*more: tuple[str, bool]) -> None:
        """The report is whole after each part, should a later one hang."""
        parts.extend(more)
        partial = output.with_suffix(".partial")
        partial.write_text("\n".join(["# Ferrule on this GPU\n", *(text for text, _ in parts)]))
        partial.replace(output)

    add(section("Backends", [sys.executable, "-m", "ferrule", "backends"]))
    if "cuda" in ferrule.backends():
        add(section("Tests", PYTEST))
        add(section("Speed", [sys.executable, str(ROOT / "bench/gpu.py")], is_markdown=True))
        add(*sanitizer_sections())
    else:
        add(not_run("Tests, speed and compute-sanitizer", "The backend `cuda` is not usable."))
    print(f"The report is {output}")
    return 0 if all(passed for _, passed in parts) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Running Python in a process of its own."""

import os
import subprocess
import sys


def python(program, *arguments, **environment):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=60, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run(*words, cwd):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_go(source, program, cwd):
    """With a new cache: Go's would still have what pkg-config said of another installation."""
    run("env", f"GOCACHE={cwd}/go-cache", "go", "build", "-o", program, source, cwd=cwd)

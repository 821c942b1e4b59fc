"""Runs each engine in a process of its own, and has them take turns."""

import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import native
from contenders import Entrant, Feed, Infer, Outputs, UnableError, import_contender

TURN_SECONDS = 0.1
# Slow models get fewer turns than were asked for, but at least three.
ROUNDS_SECONDS = 10
# Idle threads spin for a while; the next engine's turn starts once they sleep.
SETTLE_SECONDS = 0.05
# Uncapped, every engine is far above this. The C library's copies are not capped.
MOST_AVX512_WHEN_CAPPED = 0.1


@dataclass
class Layer:
    node: str
    ops: str
    kernel: str
    shape: list[int]
    flops: float
    seconds: float


@dataclass
class Samples:
    """Seconds and MiB. Entrants' lists line up: the Nth turns were taken one after the other."""

    turns: list[float] = field(default_factory=list)
    """The median latency in each."""
    load: list[float] = field(default_factory=list)
    """Up to the first result."""
    memory: list[float] = field(default_factory=list)
    error: float = 0
    unable: str = ""
    """Why there are no figures."""

    @property
    def latency(self) -> float:
        return statistics.median(self.turns)


def memory_megabytes(key: str) -> float:
    found = re.search(rf"{key}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1024


def take_turn(infer: Infer, feed: Feed) -> float:
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        infer(feed)
        times.append(time.perf_counter() - start)
    # The first finds the caches filled by another engine.
    return statistics.median(times[1:] or times)


def profile(infer: Infer, feed: Feed) -> list[Layer]:
    """Of Ferrule, whose `infer` is its Runtime's."""
    runs = [infer.__self__.profile(feed) for _ in range(3)]  # type: ignore[attr-defined]
    best = (min(same, key=lambda step: step.seconds) for same in zip(*runs, strict=False))
    return [Layer(s.node, s.ops, s.kernel, list(s.shape), s.flops, s.seconds) for s in best]


def require_avx2(infer: Infer, feed: Feed) -> None:
    share = native.avx512_share(lambda: infer(feed))
    if share > MOST_AVX512_WHEN_CAPPED:
        raise UnableError(
            f"it cannot be capped here, and spends {share:.0%} of its time in AVX-512"
        )


def serve(entrant: Entrant, feed: Feed, parent: Connection) -> None:
    """Loads and runs once, then calls the functions that it is sent."""
    try:
        if entrant.threads == 1:
            # All on one core, so that they have the same neighbours.
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        if entrant.avx2:
            native.cap_to_avx2()
        load = import_contender(entrant.engine)
        baseline = memory_megabytes("VmRSS")
        start = time.perf_counter()
        infer = load(entrant)
        outputs = infer(feed)
        parent.send((time.perf_counter() - start, outputs))
        while task := parent.recv():
            parent.send(task(infer, feed))
        parent.send(memory_megabytes("VmHWM") - baseline)
    except Exception as error:
        parent.send(UnableError(" ".join(str(error).split())[:300]))


class Worker:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self.load_seconds: float
        self.outputs: Outputs
        self.load_seconds, self.outputs = self._receive()

    def _receive(self) -> Any:  # noqa: ANN401
        try:
            answer = self._pipe.recv()
        except EOFError:
            raise UnableError("it crashed") from None
        if isinstance(answer, UnableError):
            raise answer
        return answer

    def call(self, task: Callable[[Infer, Feed], Any] | None) -> Any:  # noqa: ANN401
        """None ends the process, and gives its peak memory."""
        self._pipe.send(task)
        return self._receive()


@contextmanager
def started(entrant: Entrant, feed: Feed) -> Iterator[Worker]:
    context = multiprocessing.get_context("spawn")
    pipe, child = context.Pipe()
    process = context.Process(target=serve, args=(entrant, feed, child), daemon=True)
    process.start()
    child.close()
    try:
        yield Worker(pipe)
    finally:
        process.kill()
        process.join()


def take_turns(playing: list[tuple[Worker, Samples]], turns: int, pause: float) -> None:
    start = time.perf_counter()
    for turn in range(turns):
        if turn >= 3 and time.perf_counter() - start > ROUNDS_SECONDS:
            break
        for worker, own in playing[:: -1 if turn % 2 else 1]:
            time.sleep(pause)
            own.turns.append(worker.call(take_turn))


def measure(
    entrants: list[Entrant],
    feed: Feed,
    loads: int,
    turns: int,
    check: Callable[[Outputs], float] = lambda _: 0,
) -> tuple[list[Samples], list[Layer]]:
    """Also gives the profile of the first entrant, which is Ferrule.

    `check` gives the error of an engine's outputs, or raises UnableError to keep it out.
    """
    samples = [Samples() for _ in entrants]
    layers: list[Layer] = []
    pause = SETTLE_SECONDS if entrants[0].threads > 1 else 0
    for _ in range(loads):
        with ExitStack() as stack:
            playing = []
            for entrant, own in zip(entrants, samples, strict=True):
                if own.unable:
                    continue
                try:
                    worker = stack.enter_context(started(entrant, feed))
                    own.error = check(worker.outputs)
                    if entrant.avx2 and not own.load:
                        worker.call(require_avx2)
                except UnableError as reason:
                    own.unable = str(reason)
                    continue
                own.load.append(worker.load_seconds)
                playing.append((worker, own))
            take_turns(playing, turns, pause)
            if not layers and not samples[0].unable:
                layers = playing[0][0].call(profile)
            for worker, own in playing:
                own.memory.append(worker.call(None))
    return samples, layers

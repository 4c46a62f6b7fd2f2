"""Timing several contestants fairly on a noisy machine."""

import os
import platform
import re
import time
from pathlib import Path
from typing import Any

import bregcore
from bregcore._kernels import AVAILABLE

from .harness import Call, Race

# Idle threads of OpenMP and OpenBLAS spin for a while, and would slow whoever runs next.
SETTLE_SECONDS = 0.12
MOST_SECONDS = 3  # a contestant that has had this long gets no further turn


def prepare_machine() -> None:
    """Give the peers their best kernels, and say what the figures that follow are measured on."""
    # The OpenBLAS inside faiss does not know newer CPUs, and would fall back to a slow kernel.
    isa = os.environ.get("BREGCORE_ISA", AVAILABLE[-1])
    if core := {"avx2": "Haswell", "avx512": "SkylakeX"}.get(isa):
        os.environ["OPENBLAS_CORETYPE"] = core
    bregcore.show_config()
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    print(f"processor: {found[1] if found else platform.processor()}\n")


def best_times(
    calls: list[Call], seconds: float, turns: int = 3, settle: float = SETTLE_SECONDS
) -> tuple[list[float], list[Any]]:
    """Each call's least time, and its answer.

    The calls take turns, so that all meet the same drift in the machine's speed. In a turn a call
    runs twice or more, since a first run may import, compile or fault memory in.
    """
    times: list[list[float]] = [[] for _ in calls]
    answers: list[Any] = [None] * len(calls)
    for _ in range(turns):
        for i, call in enumerate(calls):
            if sum(times[i]) > MOST_SECONDS:
                continue
            time.sleep(settle)
            runs, spent = 0, 0.0
            while spent < (seconds / turns if runs >= 2 else 2 * MOST_SECONDS):
                answers[i] = None  # so that two large results are never held at once
                start = time.perf_counter()
                answers[i] = call()
                times[i].append(time.perf_counter() - start)
                runs, spent = runs + 1, spent + times[i][-1]
    return [min(each) for each in times], answers


def best_time(call: Call, seconds: float) -> tuple[float, Any]:
    (least,), (answer,) = best_times([call], seconds)
    return least, answer


def run(job: str, race: Race, seconds: float, **pace: Any) -> dict[str, Any]:
    """Time a race and check its answers. The ratio is the fastest peer's time over ours."""
    calls = [race.ours, *race.peers.values()]
    (ours, *theirs), (answer, *answers) = best_times(calls, seconds, **pace)
    remark = race.check and race.check(answer, dict(zip(race.peers, answers, strict=True)))
    peers = dict(zip(race.peers, theirs, strict=True))
    ratio = min(theirs) / ours if theirs else None
    return {"job": job, "seconds": ours, "peers": peers, "ratio": ratio, "remark": remark or ""}


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def times(ratio: float | None) -> str:
    if ratio is None:
        return ""
    decimals = sum(ratio < bound for bound in (0.1, 3, 20))
    return f"{ratio:,.{decimals}f}x"


def cells(result: dict[str, Any]) -> list[str]:
    """The job, our time, the peers' times and the ratio."""
    peers = ", ".join(f"{name} {_duration(t)}" for name, t in result["peers"].items())
    return [result["job"], _duration(result["seconds"]), peers, times(result["ratio"])]


def print_row(*row: str) -> None:
    print("| " + " | ".join(row) + " |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")

"""Run bregcore beside its peers, check that the answers agree, and print the ratios.

    pip install ".[bench]" && python benchmarks/compare.py [PATTERN]

Set BREGCORE_DATA to a folder of the public data sets to include the cases that use them.
"""

import argparse
import json
import os
import platform
import re
import sys
import time
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import bregcore
from bregcore._kernels import AVAILABLE

sys.path.append(str(Path(__file__).parent.parent))  # last, so the installed package still wins

from benchmarks.cases import ALL_CASES
from benchmarks.harness import Call, Case, NoDataError

# Idle threads of OpenMP and OpenBLAS spin for a while, and would slow whoever runs next.
SETTLE_SECONDS = 0.12
TURNS = 3
MOST_SECONDS = 3  # a contestant that has had this long gets no further turn


def best_times(calls: list[Call], seconds: float) -> tuple[list[float], list[Any]]:
    """Each call's least time, and its answer.

    The calls take turns, so that all meet the same drift in the machine's speed. In a turn a call
    runs twice or more, since a first run may import, compile or fault memory in.
    """
    times: list[list[float]] = [[] for _ in calls]
    answers: list[Any] = [None] * len(calls)
    for _ in range(TURNS):
        for i, call in enumerate(calls):
            if sum(times[i]) > MOST_SECONDS:
                continue
            time.sleep(SETTLE_SECONDS)
            turn: list[float] = []
            while sum(turn) < (seconds / TURNS if len(turn) >= 2 else 2 * MOST_SECONDS):
                answers[i] = None  # so that two large results are never held at once
                start = time.perf_counter()
                answers[i] = call()
                turn.append(time.perf_counter() - start)
            times[i] += turn
    return [min(each) for each in times], answers


def best_time(call: Call, seconds: float) -> tuple[float, Any]:
    (least,), (answer,) = best_times([call], seconds)
    return least, answer


def run(case: Case, seconds: float) -> dict[str, Any]:
    race = case.make()
    (ours, *theirs), (answer, *answers) = best_times([race.ours, *race.peers.values()], seconds)
    remark = race.check and race.check(answer, dict(zip(race.peers, answers, strict=True)))
    times = dict(zip(race.peers, theirs, strict=True))
    ratio = min(times.values()) / ours if times else None
    return {"job": case.name, "seconds": ours, "peers": times, "ratio": ratio,
            "target": case.target, "remark": remark or ""}  # fmt: skip


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def table_row(result: dict[str, Any]) -> str:
    peers = ", ".join(f"{name} {_duration(t)}" for name, t in result["peers"].items())
    ratio, target = result["ratio"], result["target"]
    shown = (
        ""
        if ratio is None
        else f"{ratio:,.0f}x"
        if ratio >= 20
        else f"{ratio:.2f}x"
        if ratio < 3
        else f"{ratio:.1f}x"
    )
    aim = "" if target is None else f"{target:.3g}x" + " (missed)" * (ratio < target)
    cells = [result["job"], _duration(result["seconds"]), peers, shown, aim, result["remark"]]
    return "| " + " | ".join(cells) + " |"


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()


def main() -> None:
    parser = argparse.ArgumentParser(description="Run bregcore beside its peers.")
    parser.add_argument("pattern", nargs="?", default="", help="a regex that job names must match")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.75, help="to spend on each contestant")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()

    # The OpenBLAS inside faiss does not know newer CPUs, and would fall back to a slow kernel.
    if core := {"avx2": "Haswell", "avx512": "SkylakeX"}.get(AVAILABLE[-1]):
        os.environ["OPENBLAS_CORETYPE"] = core
    results = []
    with threadpool_limits(options.threads):
        bregcore.show_config()
        print(f"processor: {processor()}\n")
        print("| job | bregcore | peers | ratio | target | remark |\n" + "|---" * 6 + "|")
        for name in filter(re.compile(options.pattern).search, ALL_CASES):
            try:
                results.append(run(ALL_CASES[name], options.seconds))
                print(table_row(results[-1]), flush=True)
            except NoDataError as reason:
                print(f"skipped {name}: {reason}", file=sys.stderr)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()

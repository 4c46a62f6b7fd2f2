"""Look for slow corners: run jobs at random points of a wide grid, and print the worst.

    python benchmarks/corners.py [PATTERN] [FIELD=VALUE ...]

Each FIELD=VALUE fixes one field of `grid.Setting`, so a printed setting can be run again. A new
--seed gives settings that nothing was tuned on, and BREGCORE_ISA another instruction set.
"""

import argparse
import json
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

sys.path.append(str(Path(__file__).parent.parent))  # last, so the installed package still wins

from benchmarks.grid import Sweep
from benchmarks.sweeps import ALL_SWEEPS
from benchmarks.timing import cells, prepare_machine, print_header, print_row, run, times

# Many rough figures beat a few exact ones, but a peer's idle BLAS threads spin for about 0.1 s.
PACE = {"seconds": 0.01, "turns": 1, "settle": 0.12}


def true_peers(rivals: dict[str, Any]) -> dict[str, Any]:
    return {name: rival for name, rival in rivals.items() if not name.startswith("limit")}


def explore(
    sweep: Sweep, options: argparse.Namespace, failures: list[str]
) -> Iterator[dict[str, Any]]:
    """Results at new settings until the time is up. An error or a wrong answer joins `failures`."""
    pairs = (field.split("=") for field in options.fields)
    fixed = {name: int(value) if value.isdigit() else value for name, value in pairs}
    rng, seen = np.random.default_rng(options.seed), {None}
    deadline, n_modules = time.perf_counter() + options.seconds, 0
    while time.perf_counter() < deadline:
        if (setting := sweep.draw(rng, options.most, **fixed)) in seen:
            return
        seen.add(setting)
        try:
            race = sweep.make(setting)
            if peers := true_peers(race.peers):
                race = replace(race, peers=peers)  # a stand-in counts only where there is no peer
            if len(sys.modules) != n_modules:  # a peer may have brought a thread pool of its own
                pools, n_modules = ThreadpoolController(), len(sys.modules)
            with pools.limit(limits=setting.threads):
                yield run(f"{sweep.name} {setting}", race, **PACE) | {"sweep": sweep.name}
        except Exception as error:
            failures.append(f"{sweep.name} {setting}: {error!r:.500}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Look for slow corners.")
    parser.add_argument("pattern", nargs="?", default="", help="a regex that job names must match")
    parser.add_argument("fields", nargs="*", metavar="FIELD=VALUE")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=15, help="to spend on each job")
    parser.add_argument("--most", type=float, default=0.1, help="seconds that a setting may cost")
    parser.add_argument("--worst", type=int, default=8, help="settings to print for each job")
    parser.add_argument("--json", type=Path, help="also write every result here")
    options = parser.parse_args()

    prepare_machine()
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    failures: list[str] = []
    print_header("setting", "bregcore", "peers", "ratio")
    for name in filter(re.compile(options.pattern).search, ALL_SWEEPS):
        results = explore(ALL_SWEEPS[name], options, failures)
        for result in sorted(results, key=lambda result: result["ratio"]):
            rival = "peer" if true_peers(result["peers"]) else "limit"
            group = groups.setdefault((name, rival), [])
            group.append(result)
            if len(group) <= options.worst:
                print_row(*cells(result))

    print()
    print_header("job", "beside", "settings", "slower at", "worst", "median")
    for (name, rival), group in groups.items():
        ratios = [result["ratio"] for result in group]
        counts = len(ratios), sum(ratio < 1 for ratio in ratios)
        print_row(name, rival, *map(str, counts), times(ratios[0]), times(median(ratios)))
    if options.json:
        everything = [result for group in groups.values() for result in group]
        options.json.write_text(json.dumps(everything, indent=1))
    if failures:
        sys.exit("\n".join(["failed:", *failures]))


if __name__ == "__main__":
    main()

"""Run bregcore beside its peers, check that the answers agree, and print the ratios.

    pip install ".[bench]" && python benchmarks/compare.py [PATTERN]

Set BREGCORE_DATA to a folder of the public data sets to include the cases that use them.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from threadpoolctl import threadpool_limits

sys.path.append(str(Path(__file__).parent.parent))  # last, so the installed package still wins

from benchmarks.cases import ALL_CASES
from benchmarks.harness import NoDataError
from benchmarks.timing import cells, prepare_machine, print_header, print_row, run


def main() -> None:
    parser = argparse.ArgumentParser(description="Run bregcore beside its peers.")
    parser.add_argument("pattern", nargs="?", default="", help="a regex that job names must match")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.75, help="to spend on each contestant")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()

    results = []
    with threadpool_limits(options.threads):
        prepare_machine()
        print_header("job", "bregcore", "peers", "ratio", "target", "remark")
        for name in filter(re.compile(options.pattern).search, ALL_CASES):
            target = ALL_CASES[name].target
            try:
                result = run(name, ALL_CASES[name].make(), options.seconds)
            except NoDataError as reason:
                print(f"skipped {name}: {reason}", file=sys.stderr)
                continue
            aim = f"{target:.3g}x" + " (missed)" * (result["ratio"] < target) if target else ""
            print_row(*cells(result), aim, result["remark"])
            results.append(result | {"target": target})
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()

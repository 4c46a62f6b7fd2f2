"""The command's options and help."""

import argparse
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from bregcore._config import __version__
from bregcore.cli import commands, studies
from bregcore.divergences import NAMED

# Each command, with examples. The first also appears in the overall help.
_EXAMPLES = {
    studies.demo: ["", "--seed 3 --plot balls.pdf"],
    commands.ball: [
        "probabilities.csv --metric kl --plot ball.png",
        "spectra.npy --metric itakura_saito --nu 0.05 --rows -o scores.csv",
        "normal.csv --queries new.csv",
    ],
    commands.neighbors: [
        "probabilities.npy -k 3 --metric kl",
        "known.npz --names y --queries new.npz -o neighbors.csv",
    ],
    commands.cluster: [
        "counts.mtx -k 5 --metric kl_simplex -o clusters.csv",
        "points.csv -k 2 --method transitive --plot clusters.png",
    ],
    commands.distances: [
        "samples.tsv --metric jensenshannon --json",
        "new.npy known.npy --metric kl -o distances.npy",
    ],
    studies.experiment: ["", "-B 0 -g 4 -d 10 -S 20"],
}
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}


class UsageError(Exception):
    """The command line itself is wrong."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See '{self.prog} --help'.")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    examples = [_example(run, lines[0]) for run, lines in _EXAMPLES.items()]
    parser = _Parser(
        prog="bregcore",
        description="Exact balls, neighbours, clusters and distances under Bregman divergences.",
        epilog=f"examples:{''.join(examples)}\n\n'bregcore COMMAND --help' lists its options.",
    )
    parser.add_argument("--version", action="version", version=f"bregcore {__version__}")
    group = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    demo, ball, neighbors, cluster, distances, experiment = (_command(group, c) for c in _EXAMPLES)
    for command in (ball, neighbors, cluster, distances):
        _metric(command)
        _input(command)
    _ball(ball)
    add = neighbors.add_argument
    add("-k", type=_whole(1), help="neighbours per row (default: 5, or all if there are fewer)")
    add("--queries", dest="other", metavar="FILE", help="search for these rows, not FILE's own")
    cluster.add_argument("-k", type=_whole(1), required=True, help="the number of clusters")
    _method(cluster, "kmeans", "transitive")
    distances.add_argument("other", nargs="?", metavar="OTHER", help="default: FILE itself")
    _experiment(experiment)
    for command in (demo, ball, cluster, experiment):
        command.add_argument("--seed", type=_whole(0), default=0, help="default: 0")
    for name, command in group.choices.items():
        _output(command, f"bregcore-{name}.png" if command in (demo, experiment) else None)

    options = parser.parse_args((sys.argv[1:] if argv is None else argv) or ["--help"])
    if options.output == "-":
        options.output = None
    suffix = (options.output or "").lower()
    if suffix.endswith(".npy") and options.run not in (commands.distances, commands.cluster):
        parser.error("this result has several parts, so -o needs .npz rather than .npy")
    if options.json and suffix.endswith((".npy", ".npz", ".csv", ".tsv")):
        parser.error(f"--json does not go with -o {options.output}")
    return options


def _example(run: Callable[..., Any], arguments: str) -> str:
    return f"\n  bregcore {run.__name__} {arguments}".rstrip()


def _command(group: Any, run: Callable[..., Any]) -> _Parser:
    """A command that is named after its function, and described by that function's docstring."""
    summary, _, details = (run.__doc__ or "").partition("\n")
    parser = group.add_parser(
        run.__name__,
        help=summary[:1].lower() + summary[1:].rstrip("."),
        description=f"{summary}\n{textwrap.dedent(details)}",
        epilog="examples:" + "".join(_example(run, line) for line in _EXAMPLES[run]),
    )
    parser.set_defaults(run=run)
    return parser


def _ball(parser: _Parser) -> None:
    _method(parser, "exact", "bbc")
    add = parser.add_argument
    add("--nu", type=float, default=0.0, help="the share of rows that may lie outside (default: 0)")
    add("--tol", type=float, help="the relative gap at which to stop (exact: 1e-9)")
    add("--max-iter", type=_whole(1), metavar="N", help="the most iterations")
    add("--rows", action="store_true", help="list each row's divergence from the centre instead")
    add("--queries", dest="other", metavar="FILE", help="as --rows, for another file's rows")


def _experiment(parser: _Parser) -> None:
    add = parser.add_argument
    for flag, dest, names, default in (
        ("-B", "divergence", studies.DIVERGENCES, 3),
        ("-g", "kind", studies.CLUSTER_KINDS, 0),
    ):
        key = ", ".join(f"{i}: {name}" for i, name in enumerate(names)) + f" (default: {default})"
        add(flag, dest=dest, type=int, choices=range(len(names)), default=default, help=key)
    for flag, dest, default in (
        ("-d", "columns", 2),
        ("-n", "rows", 1000),
        ("-k", "clusters", 1),
        ("-S", "runs", 100),
        ("-T", "iterations", 200),
    ):
        add(flag, dest=dest, type=_whole(1), default=default, help=f"default: {default}")


def _method(parser: _Parser, *names: str) -> None:
    note = f"default: {names[0]}"
    parser.add_argument("--method", type=str.lower, choices=names, default=names[0], help=note)


def _metric(parser: _Parser) -> None:
    names = ", ".join(name for name in NAMED if not name.startswith("reverse_"))
    parser.add_argument(
        "-m",
        "--metric",
        type=lambda name: name.lower().replace("-", "_"),
        default="euclidean",
        help=f"{names}; put reverse_ before a name to swap its arguments (default: euclidean)",
    )
    note = "a pseudo-count to add to every entry, for kl, kl_simplex and their reverses"
    parser.add_argument("--smoothing", type=float, metavar="COUNT", help=note)


def _input(parser: _Parser) -> None:
    kinds = "CSV, TSV, .npy, .npz or Matrix Market, one row per sample (default: standard input)"
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help=kinds)
    add = parser.add_argument_group("reading").add_argument
    add("--columns", metavar="LIST", help="titles, or positions from 1: alpha,beta or 2-5,8-")
    add("--names", metavar="COLUMN", help="the column of names; in a .npz, the array of them")
    add("--key", help="the array to read from a .npz (default: its only 2-D array)")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row is titles")
    add("--skip", type=_whole(0), default=0, metavar="N", help="ignore the first N lines")
    add("--separator", type=_separator, metavar="CHARACTER", help="such as ';', tab or space")
    add("--decimal", choices=("point", "comma"), help="the decimal mark")


def _output(parser: _Parser, picture: str | None) -> None:
    add = parser.add_argument_group("writing").add_argument
    add("-o", "--output", metavar="FILE", help="write to a file: .csv, .tsv, .json, .npz or .npy")
    add("--json", action="store_true", help="write JSON")
    default = f" (default: {picture})" if picture else ""
    add("--plot", default=picture, metavar="FILE", help=f"save a .png, .svg or .pdf{default}")
    if picture:
        add("--no-plot", dest="plot", action="store_const", const=None, help="save no picture")


def _whole(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"needs a whole number from {least} up, not {text!r}")
        return int(text)

    return convert


def _separator(text: str) -> str:
    separator = _SEPARATOR_NAMES.get(text.lower(), text)
    if len(separator) != 1 or separator in '"\r\n':
        raise argparse.ArgumentTypeError(f"needs one character, tab or space, not {text!r}")
    return separator

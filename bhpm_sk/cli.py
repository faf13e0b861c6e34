"""The command `bhpm-sk`: its arguments. It imports no numerical library until it has work."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from bhpm_sk import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"bhpm-sk: error: {message}. See {self.prog} --help.\n")


def _mapping(text: str) -> tuple[str, list[str]]:
    role, equals, names = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not ROLE=COLUMN")
    return role, names.split(",")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="bhpm-sk", description="Bayesian hierarchical Poisson models for health data."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, *, fits: bool = True, reads: bool = True) -> Any:
        add = commands.add_parser(name, help=purpose, description=purpose).add_argument
        if fits and reads:
            add("table", type=Path, help="text, Excel, Parquet or SAS transport")
            add("--sheet", help="the worksheet, if several hold data")
        if reads:
            add("--decimal", choices=[".", ","], help="the decimal mark, if it is in doubt")
            add("--encoding", help="of text that is not UTF-8, UTF-16 or Western Windows")
        add("--out", type=Path, metavar="FOLDER", help="default: a new folder, results")
        add("--overwrite", action="store_true", help="replace earlier results in that folder")
        if fits:
            add("--min-count", type=int, metavar="N", help="withhold what rests on fewer patients")
            add("--seed", type=int, help="default: 0, or under --min-count a secret one")
        return add

    columns: dict[str, Any] = {"nargs": "+", "metavar": "COLUMN", "default": []}
    roles = {"type": _mapping, "action": "append", "metavar": "ROLE=COLUMN", "default": []}
    day_first = {"action": argparse.BooleanOptionalAction, "help": "whether 01/02 is in February"}

    add = command("fit", "find which outcomes differ between treatments")
    add("--baseline", help="the treatment to compare with")
    add("--column", **roles, help="another header, as in treatment=drug or cluster=sex,age")
    add("--pooling", choices=["groups", "outcomes", "none", "weak"], default="groups")
    add("--hierarchy", type=int, choices=[2, 3], default=3)
    add("--no-point-mass", action="store_true", help="let no effect be exactly zero")
    add("--published", action="store_true", help="fit the exact model of the R package")
    add("--repeated", choices=["error", "sum"], default="error", help="for several rows of a cell")
    add("--threshold", type=float, help="flag evidence above this; default: 0.95")
    add("--fdr", type=float, help="flag up to this false discovery rate instead")

    add = command("aggregate", "turn patient files into a table for fit", fits=False)
    add("files", type=Path, nargs="+", metavar="FILE", help="episodes, events and perhaps patients")
    add("--adam", action="store_true", help="the files are ADSL and ADAE")
    add("--column", **roles, help="another header, as in patient=person_id")
    add("--day-first", **day_first)
    add("--strata", **columns)
    add("--age-bands", type=int, nargs="+", metavar="AGE", help="where each starts")
    add("--calendar-periods", nargs="+", metavar="DATE", help="the day or year each starts")
    add("--events", choices=["first", "distinct", "all"], default="first")
    add("--overlap", choices=["combination", "latest", "each"], default="combination")
    designs = ["as_treated", "first_treatment", "intention_to_treat"]
    add("--design", choices=designs, default="as_treated")
    for name in ("start", "lag", "washout"):
        add(f"--{name}-days", type=int, metavar="DAYS")
    add("--prior-outcome-days", metavar="DAYS", help="a number, or ever")
    add("--study-start", metavar="DATE")
    add("--study-end", metavar="DATE")
    add("--propensity", **columns, help="add propensity strata from these covariates")
    add("--time-unit", choices=["years", "months", "weeks", "days"], default="years")

    regress = command("regress", "regress counts on predictors, groups and time")
    regress("--fixed", nargs="*", metavar="COLUMN", help="default: every column without a role")
    regress("--random", **columns, help="factors; a:b is an interaction")
    regress("--walk", **columns, help="times for random walks")
    regress("--family", choices=["poisson", "negative_binomial"], default="poisson")
    regress("--zero-inflated", nargs="*", metavar="COLUMN", help="perhaps with its predictors")
    regress("--day-first", **day_first)
    shrink = command("shrink", "estimate fair rates for hospitals or other units")
    shrink("--unit", metavar="COLUMN", help="default: the column unit, or each row")
    shrink("--shape", type=float, help="default: estimated")
    for add in (regress, shrink):
        add("--count", default="count", metavar="COLUMN")
        add("--exposure", default="auto", metavar="COLUMN", help="default: the column exposure")
        add("--show", **columns, help="write levels or draws by these columns, if not patients")

    command("demo", "analyse a simulated study", reads=False)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parser().parse_args(arguments)

    def say(kind: str, message: object) -> None:
        print(f"bhpm-sk: {kind}: {' '.join(str(message).split())}", file=sys.stderr)

    try:
        from bhpm_sk import commands

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say("warning", message)
            commands.run(options)
    except (ValueError, TypeError, OSError, MemoryError) as error:
        say("error", commands.in_terms_of_options(str(error) or "There is not enough memory."))
        return 1
    except KeyboardInterrupt:
        say("stopped", "nothing was written.")
        return 130
    return 0

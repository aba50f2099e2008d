"""The commands ``ewc list``, ``ewc run`` and ``ewc claims``."""

import argparse
import json
import re
import sys
import textwrap
from dataclasses import asdict
from typing import Any

from ewc_lib.experiments.experiment import Scale, find, names
from ewc_lib.experiments.results import Result, duration, load, result_path
from ewc_lib.experiments.storage import plain
from ewc_lib.paths import HOME

MOST_SEEDS = 1000


def add_commands(subparsers: Any) -> None:
    """Add the three commands to an argparse parser; each sets ``handler(args)``."""
    parser = subparsers.add_parser("list", help="show the experiments, their scales and times")
    parser.add_argument("experiment", nargs="?", help="also show this one's methods and settings")
    parser.set_defaults(handler=_list)

    parser = subparsers.add_parser("run", help="run an experiment, or resume it")
    add = parser.add_argument
    add("experiment", help="a name from `ewc list`")
    add("--scale", default="book", help="quick, book (the default) or paper")
    add("--seeds", nargs="+", help="which seeds, such as 1,2,3 or 1-5 (default: the scale's)")
    add("--methods", nargs="+", help="only these methods, such as sgd,ewc")
    add("--set", nargs="+", action="extend", metavar="NAME=VALUE", help="change settings")
    add("--out", default=HOME / "runs", metavar="FOLDER", help="where to write (default: runs/)")
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    add("--jobs", type=int, help="trials at a time (default: one a core, up to 8; one on CUDA)")
    add("--threads", type=int, default=1, help="cores for each trial (default: 1)")
    add("--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")
    add("--stale", metavar="keep|redo", help="what to do with trials that older code ran")
    add("--book", action="store_true", help="also replace the book's result in data/results/")
    parser.set_defaults(handler=_run)

    parser = subparsers.add_parser("claims", help="compare the papers' claims with the results")
    parser.add_argument("--json", action="store_true", help="print the rows as a JSON list")
    parser.add_argument("--results", metavar="FOLDER", help="judge your own runs, such as runs")
    parser.set_defaults(handler=_claims)


def _list(args: argparse.Namespace) -> None:
    for name in [args.experiment] if args.experiment else names():
        experiment = find(name)
        print(f"{name}: {experiment.summary}")
        stored = load(name) if result_path(name).exists() else None
        for label, scale in experiment.scales.items():
            took = ""
            if stored and stored.scale == label:
                took = f"took {duration(stored.cpu_seconds)} of CPU time"
            print(f"  {label:<6}{_size(scale):<40}{took}".rstrip())
            if args.experiment:
                settings = plain(asdict(scale.settings))
                _wrap("methods: " + ", ".join(scale.methods), 8)
                _wrap("settings: " + " ".join(f"{k}={_text(v)}" for k, v in settings.items()), 8)


def _size(scale: Scale) -> str:
    def count(number: int, noun: str) -> str:
        return f"{number} {noun}{'s' if number != 1 else ''}"

    searched = sum(len(candidates) for candidates in scale.methods.values() if len(candidates) > 1)
    size = f"{count(len(scale.methods), 'method')}, {count(len(scale.seeds), 'seed')}"
    return size + (f", {searched} candidates" if searched else "")


def _run(args: argparse.Namespace) -> None:
    experiment = find(args.experiment)
    from ewc_lib.experiments.runner import run

    try:
        result = run(
            experiment,
            args.scale,
            seeds=_seeds(",".join(args.seeds)) if args.seeds else None,
            methods=",".join(args.methods).split(",") if args.methods else None,
            changes=args.set or (),
            out=args.out,
            device=args.device,
            jobs=args.jobs,
            threads=args.threads,
            scheduler=args.scheduler,
            stale=args.stale,
            book=args.book,
        )
    except KeyboardInterrupt:
        print("\nFinished trials are kept, and the same command resumes the run.", file=sys.stderr)
        raise
    _summarise(result)
    print(f"The result is in {args.out}/{experiment.name}.json")


def _seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]+)(?:-([0-9]+))?\s*", part)
        if not match or (last := int(match[2] or match[1])) < (first := int(match[1])):
            raise ValueError(f"Write the seeds as 1,2,3 or 1-3, not {text!r}.")
        if len(seeds) + last - first >= MOST_SEEDS:
            raise ValueError(f"A run takes at most {MOST_SEEDS} seeds.")
        seeds += range(first, last + 1)
    return seeds


def _summarise(result: Result) -> None:
    """For each method, the settings that its search chose and its scalar values over the seeds."""
    for method in result.methods:
        search = result.search(method)
        parts = [
            f"{name}={_text(value)}"
            for name, value in result.settings(method).items()
            if any(trial.settings[name] != search[0].settings[name] for trial in search)
        ]
        for name, value in result.trials(method)[0].values.items():
            if isinstance(value, int | float):
                parts.append(f"{name} {_spread(result.values(method, name))}")
            elif name == "accuracy" and value and isinstance(value[-1], list):
                parts.append(
                    f"final mean accuracy {_spread(result.final_accuracy(method).mean(1))}"
                )
        print(f"{method}: {', '.join(parts) or 'done'}")


def _spread(values: Any) -> str:
    return f"{values.mean():.4g}" + (f" ± {values.std(ddof=1):.2g}" if len(values) > 1 else "")


def _claims(args: argparse.Namespace) -> None:
    from ewc_lib.experiments.claims import scoreboard

    rows = scoreboard(args.results)
    if args.json:
        print(json.dumps([asdict(row) for row in rows], indent=2))
        return
    for row in rows:
        print(f"{row.source:<10}{row.id:<30}{row.verdict}")
        _wrap(f"paper: {row.paper}", 10)
        if row.verdict != "not run":
            _wrap(f"ours ({row.scale}): {row.ours}", 10)


def _text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _wrap(text: str, indent: int) -> None:
    print(
        textwrap.fill(text, 100, initial_indent=" " * indent, subsequent_indent=" " * (indent + 2))
    )

"""`fastdl check`: decodes everything, and reports what is wrong and what there is."""

import json
from argparse import Namespace
from collections import Counter
from typing import Any

from fastdl._errors import Problem
from fastdl.cli.layouts import open_data
from fastdl.cli.layouts.base import Data, Findings
from fastdl.cli.status import Status
from fastdl.cli.terminal import cause_of, counted, say, say_table, warnings_to

_JSON_VERSION = 1
_MOST, _FEWEST = 8, 4  # the rows of a long table that are printed


def run(options: Namespace) -> Status:
    data = open_data(options)
    splits = data.chosen_splits(options.split)
    if not options.json:
        say(f"{options.path}: {data.title}")
    results = {}
    for split in splits:
        results[split] = _inspect(data, split)
        if not options.json:
            _print(data, split, results[split])
    count = sum(len(found.problems) for found in results.values())
    if options.json:
        described = {split: _as_json(found) for split, found in results.items()}
        report = dict(version=_JSON_VERSION, path=options.path, layout=data.layout, ok=not count, splits=described)
        print(json.dumps(report, indent=2), flush=True)  # in ASCII, so it holds no control characters
    else:
        say("", f"Found {counted(count, 'problem')}" if count else "Found no problems")
    return Status.BAD_DATA if count else Status.DONE


def _inspect(data: Data, split: str) -> Findings:
    found = Findings()
    with warnings_to(found.warnings.append):
        try:
            data.inspect(split, found)
        except (OSError, ValueError, RuntimeError) as error:  # the other splits can still be checked
            found.problems.append(Problem(str(getattr(error, "filename", None) or data.path), cause_of(error)))
    found.problems = sorted(set(found.problems))
    return found


def _as_json(found: Findings) -> dict[str, Any]:
    return {
        "good": found.good,
        "problems": [problem._asdict() for problem in found.problems],
        "warnings": found.warnings,
        "counts": found.counts,
        "classes": [dict(id=number, name=name, count=count) for (number, name), count in sorted(found.classes.items())],
        "sizes": dict(found.sizes.most_common()),
    }


def _print(data: Data, split: str, found: Findings) -> None:
    counts = "".join(f"; {name.replace('_', ' ')}: {count:,}" for name, count in found.counts.items())
    say("", f"{split}: {counted(found.good, f'good {data.item}')}{counts}")
    names = Counter[str]()
    for (number, name), count in sorted(found.classes.items()):
        names[name if name == str(number) else f"{number} {name}"] = count
    _print_counts(data.class_heading, names)
    _print_counts(("Size", f"{data.item.capitalize()}s"), found.sizes)
    say(*(f"  warning: {warning}" for warning in found.warnings))
    say(*(f"  bad: {problem}" for problem in found.problems))


def _print_counts(heading: tuple[str, str], counts: Counter[str]) -> None:
    rows = [(name, f"{count:,}") for name, count in counts.most_common()]
    if len(rows) > _MOST + _FEWEST + 1:
        rows[_MOST:-_FEWEST] = [(f"({len(rows) - _MOST - _FEWEST:,} more in --json)", "")]
    if rows:
        say_table([heading, *rows], "<>", "  ")

"""Reads the command line, and runs the module that a subcommand names. Nothing slow is imported before that."""

import argparse
import importlib
import io
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from fastdl import __version__
from fastdl.cli.layouts import LAYOUTS
from fastdl.cli.status import Status
from fastdl.cli.terminal import message_of, tell, warnings_to

_EXIT_CODES = "Exit codes: 0 done; 1 check found bad files; 2 bad arguments; 3 the command could not be carried out."
_PATH = "a YOLO folder, list or data.yaml; COCO JSON; a folder of class folders; a re-ID data set; or S3DIS"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        tell(f"{self.prog}: error: {message} (see {self.prog} --help)")
        sys.exit(Status.BAD_USAGE)


def _between(least: float, most: float, kind: type = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}, not {text}")
        return value

    return number


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fastdl", description="Checks, shows and times training data.", epilog=_EXIT_CODES)
    parser.add_argument("--version", action="version", version=f"fastdl {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, splits: str = "") -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        sub.epilog = _EXIT_CODES
        if splits:
            sub.add_argument("path", metavar="PATH", help=_PATH)
            sub.add_argument("--layout", choices=LAYOUTS, help="instead of the one that is recognised")
            sub.add_argument("--split", help=f"such as train or val (default: {splits})")
            sub.add_argument("--image-folder", metavar="FOLDER", help="for COCO JSON whose images are not found")
        sub.add_argument("--traceback", action="store_true", help="show where an error was raised")
        return sub

    def add_batches(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("--batch-size", type=_between(1, 4096), metavar="N", help="default: the layout's usual one")
        sub.add_argument("--size", type=_between(32, 8192), metavar="PIXELS", help="the images' height; likewise")
        sub.add_argument("--seed", type=_between(0, 1 << 32), default=0, metavar="N", help="default: 0")

    def add_output(sub: argparse.ArgumentParser, name: str) -> None:
        rule = f"a .png or .jpg; only fastdl's own pictures are overwritten (default: {name})"
        sub.add_argument("-o", "--output", type=Path, default=Path(name), metavar="FILE", help=rule)

    demo = command("demo", "stream mosaic batches from generated data, and save a picture of one")
    demo.add_argument("--images", type=_between(1, 1 << 20), default=256, metavar="N", help="default: 256")
    demo.add_argument("--epochs", type=_between(1, 1 << 20), default=8, metavar="N", help="default: 8")
    add_output(demo, "demo-batch.png")

    check = command("check", "decode everything, and report each bad file or label", "all")
    check.add_argument("--json", action="store_true", help="print the whole report as JSON")

    preview = command("preview", "save a picture of augmented batches", "the first")
    add_batches(preview)
    preview.add_argument("--batches", type=_between(1, 16), default=1, metavar="N", help="default: 1")
    add_output(preview, "preview.png")

    bench = command("bench", "time fastdl beside the stock loader, and name the bottleneck", "the first")
    add_batches(bench)
    bench.add_argument("--workers", type=_between(1, 1024), metavar="N", help="for each loader (default: the cores)")
    bench.add_argument("--seconds", type=_between(0.01, 3600, float), default=10, metavar="S", help="default: 10 each")

    cache = command("cache", "list the entries in the cache folder")
    cache.add_argument("--clear", action="store_true", help="remove those that are not in use")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a name's script
    options = _parser().parse_args(arguments)
    try:
        with warnings_to(lambda message: tell(f"fastdl: warning: {message}")):
            return int(importlib.import_module(f"fastdl.cli.{options.command}").run(options))
    except KeyboardInterrupt:
        tell("fastdl: interrupted")
        return Status.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit
        return Status.BROKEN_PIPE
    except Exception as error:
        if options.traceback:
            tell(*traceback.format_exc().splitlines())
        expected = isinstance(error, OSError | ValueError | RuntimeError | MemoryError)
        tell(f"fastdl: error: {message_of(error)}" + f" ({type(error).__name__}; see --traceback)" * (not expected))
        return Status.FAILED

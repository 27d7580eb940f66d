"""The `dualmrf` command: its subcommands, and how errors and signals end it."""

import atexit
import contextlib
import gc
import signal
import sys
import warnings
from collections.abc import Iterator
from typing import Annotated

import typer

import dualmrf
from dualmrf.cli.compile import compile_command
from dualmrf.cli.convert import convert_command
from dualmrf.cli.info import info_command
from dualmrf.cli.learn_smoothing import learn_smoothing_command
from dualmrf.cli.map import map_command
from dualmrf.cli.marginal_map import marginal_map_command
from dualmrf.cli.marginals import marginals_command
from dualmrf.cli.predict import predict_command
from dualmrf.cli.query import query_command
from dualmrf.cli.results import cause_of
from dualmrf.cli.segment import segment_command
from dualmrf.cli.train import train_command
from dualmrf.runtime.display import print_line, say
from dualmrf.runtime.files import discard_drafts

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("map")(map_command)
app.command("marginals")(marginals_command)
app.command("marginal-map")(marginal_map_command)
app.command("query")(query_command)
app.command("segment")(segment_command)
app.command("learn-smoothing")(learn_smoothing_command)
app.command("train")(train_command)
app.command("predict")(predict_command)
app.command("info")(info_command)
app.command("convert")(convert_command)
app.command("compile")(compile_command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print_line(f"dualmrf {dualmrf.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Solve discrete Markov random fields, with a bound on how wrong each answer can be."""


def main() -> None:
    """Run the command in sys.argv. A bad argument or file ends it with one line and exit code 2."""
    atexit.register(
        gc.freeze
    )  # or the last collections, of Numba's many objects, take a fifth of a short run
    with warnings.catch_warnings(), _tidy_termination():
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            app()
        except (ValueError, OSError, MemoryError, OverflowError) as error:
            say(f"error: {cause_of(error)}")
            raise SystemExit(2) from None
        except Exception as error:
            if sys.flags.dev_mode:
                raise
            say(f"error: dualmrf failed with {error!r}; PYTHONDEVMODE=1 shows where")
            raise SystemExit(1) from None


@contextlib.contextmanager
def _tidy_termination() -> Iterator[None]:
    """SIGTERM and SIGHUP still end the process, but leave no half-written file behind."""

    def terminate(number: int, frame: object) -> None:
        discard_drafts()  # an exception would be lost in the compiler, and would not reach other threads
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    endings = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    endings = [each for each in endings if signal.getsignal(each) == signal.SIG_DFL]  # nohup ignores one
    for each in endings:
        signal.signal(each, terminate)
    try:
        yield
    finally:
        for each in endings:
            signal.signal(each, signal.SIG_DFL)

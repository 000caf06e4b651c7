"""What every command shares: one-line errors, and progress on stderr."""

import argparse
import gc
import io
import re
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from jaxsep.runtime.errors import UserError, unknown


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, and a mistyped flag with the nearest right one."""

    def __init__(self, verb: str, description: str | None, **options: object) -> None:
        super().__init__(f"jaxsep {verb}", description=description, allow_abbrev=False, **options)  # type: ignore[arg-type]
        self._negative_number_matcher = re.compile(r"-\.?\d")  # takes -5,0,5 as a value, as Python 3.14 does

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`")

    def parse(self, argv: Sequence[str] | None) -> argparse.Namespace:
        arguments, extra = self.parse_known_args(argv)
        if extra:
            raise unknown("option", extra[0].partition("=")[0], self._option_string_actions)
        return arguments


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _report_unraisable(report: "sys.UnraisableHookArgs") -> None:
    """After a failed save, each of TensorStore's pending writes would bury the cause under this traceback."""
    if str(report.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(report)


def run(main: Callable[[], int | None]) -> NoReturn:
    """Runs a command and exits with its status."""
    # Importing JAX makes many objects that never die. Scanning them, then and at exit, took a fifth of a short job.
    gc.set_threshold(20_000)
    sys.unraisablehook = _report_unraisable
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name need not be valid text
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(main())
    except (UserError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        say("error: the device is out of memory; lower the batch size or, in training, try --accumulate 2 or --remat")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()

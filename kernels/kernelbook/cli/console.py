"""What the commands share: an error is one line with no control characters, and a closed pipe is no error."""

import argparse
import io
import sys
from collections.abc import Callable
from typing import NoReturn

from kernelbook.runtime.text import printable


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # it repeats the names of files that it did not expect


def remark(command: str, text: object) -> None:
    print(printable(f"kernelbook {command}: {text}"), file=sys.stderr)


def exit_status(command: str, run: Callable[[], int | None]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be in any script, and the locale not
    try:
        return run() or 0
    except BrokenPipeError:  # the output went to something like `head`
        return 0
    except (OSError, ValueError) as error:
        remark(command, error)
        return 1

"""The `kernelbook` command and its options.

A subcommand is imported only when it runs, so that `doctor` works where the others' packages are missing.
"""

import sys
from typing import Any

from kernelbook.cli.console import Parser, exit_status

_TABLES = ("by_op", "by_shape", "without_shapes", "by_device", "by_step", "by_collective")
_PROFILE = "summarise an msprof table or a torch.profiler trace, or compare two"


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] == ["spmv"]:  # it has its own parser, being `python -m kernelbook.spmv` too
        from kernelbook.cli import spmv_command

        return spmv_command.main(argv[1:])
    parser = Parser(prog="kernelbook")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="say what works on this machine, and how to mend the rest")
    commands.add_parser("spmv", help="describe the matrix in each file, tune it and race cuSPARSE")
    profile = commands.add_parser("profile", help=_PROFILE, description=_PROFILE).add_argument
    profile("file")
    profile("after", nargs="?", help="a later profile: print what changed")
    profile("--csv", action="store_true", help="print one table as CSV")
    profile(
        "--table", choices=_TABLES, help="print only this table, in full. For --csv it is by_op unless named"
    )
    profile("--roof-gb-per-s", type=float, metavar="RATE", help="the device's memory bandwidth")
    profile("--roof-tflops", type=float, metavar="RATE", help="the device's arithmetic rate")
    options = vars(parser.parse_args(argv))
    name = options.pop("command")
    return exit_status(name, _doctor if name == "doctor" else lambda: _profile(options))


def _doctor() -> int:
    from kernelbook.cli import doctor

    return 0 if doctor.run() else 1


def _profile(options: dict[str, Any]) -> None:
    from kernelbook.cli import profile_command

    profile_command.run(**options)

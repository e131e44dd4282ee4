"""Running a command: arguments, checks, Spark, and every failure as one line and an exit code."""

from __future__ import annotations

import io
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from fregata_py.cli import paths
from fregata_py.cli.arguments import Program, build_parser
from fregata_py.cli.session import is_local, session
from fregata_py.core.errors import InputError, mistake_in

FAILED, MISTAKE, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


def run(program: Program, argv: Sequence[str] | None) -> int:
    def say(text: object) -> None:
        print(f"{program.name}: {' '.join(str(text).splitlines())}", file=sys.stderr)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    args = Namespace(verbose=False)
    try:
        args = build_parser(program).parse_args(argv)
        paths.check(args, is_local(args))
        with warnings.catch_warnings():
            if not args.verbose:
                warnings.simplefilter("ignore")
                warnings.filterwarnings("default", category=UserWarning, module=r"fregata_py|deepforest_spark|nodesel")
                warnings.showwarning = lambda message, *details, **more: say(message)
            warnings.filterwarnings("ignore", message=r"(?s).*evaluator")  # The command uses none of Spark's.
            from fregata_py.cli.actions import ACTIONS

            with session(program.name, args) as spark:
                ACTIONS[args.action](spark, program, args, say)
        sys.stdout.flush()
    except InputError as error:
        say(f"error: {error}")
        return MISTAKE
    except KeyboardInterrupt:
        say("interrupted")
        return INTERRUPTED
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except Exception as error:
        if args.verbose:
            raise
        mistake = mistake_in(error)
        say(f"error: {mistake}" if mistake else f"failed: {_cause(error)} Pass --verbose for the details.")
        return MISTAKE if mistake else FAILED
    return 0


def _cause(error: Exception) -> str:
    """The innermost message of a Python or Java trace."""
    named = re.findall(r"(?m)^(?:Caused by: |: )?[\w.$]+(?:Error|Exception): .+", str(error))
    cause = named[-1] if named else f"{type(error).__name__}: {error}".splitlines()[0]
    return cause.removeprefix("Caused by").removeprefix(": ")[:400].rstrip(". ") + "."

"""The command line: arguments in, and messages and an exit status out."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout

from detector.api import settle
from detector.cli.arguments import parse_arguments
from detector.cli.commands import COMMANDS, Output
from detector.errors import RunError, UserError
from detector.runtime.console import printable, showing_messages, stderr
from detector.runtime.garbage import collect_rarely
from detector.runtime.install import reporting_light_install
from detector.runtime.memory import reporting_out_of_memory


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which ends a run as Ctrl-C does."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 for success, 2 for a user's mistake, 1 for other failures, and 128 plus a signal's number."""
    if arguments is None:  # the process is ours, and not a caller's
        collect_rarely()
    is_main = os.environ.get("RANK", "0") == "0"
    process = os.getpid()

    def terminate(*_: object) -> None:
        if os.getpid() != process:  # a forked loader worker
            os._exit(0)
        raise _Terminated

    earlier = signal.signal(signal.SIGTERM, terminate)
    try:
        name, given, as_json = parse_arguments(sys.argv[1:] if arguments is None else arguments)
        command = COMMANDS[name]
        output = Output(sys.stdout, as_json, silent=not is_main)
        # Whatever a library or a plugin prints must not reach the results.
        level = logging.INFO if is_main else logging.ERROR
        with (
            redirect_stdout(sys.stderr),
            showing_messages(level),
            warnings.catch_warnings(),
            reporting_light_install(),
            reporting_out_of_memory(command.settings.model_fields),
        ):
            warnings.filterwarnings("ignore", module="PIL")  # we state our own limit, and report damaged files
            return command.run(settle(command.settings, given), output)
    except BrokenPipeError:  # as in `detector predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (UserError, RunError, OSError) as error:
        stderr.print(printable(f"Error: {error}"), style="red")
        bad_path = FileExistsError | FileNotFoundError | IsADirectoryError | NotADirectoryError | PermissionError
        return 2 if isinstance(error, UserError | bad_path) else 1
    except KeyboardInterrupt as stop:
        return 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, earlier)

"""The entry point, which converts exceptions to one-line messages and exit statuses."""

import io
import os
import sys
import warnings
from typing import NoReturn

import typer

from hornbeam.cli.app import app
from hornbeam.cli.model_options import expand_boolean_flags
from hornbeam.cli.output import print_message
from hornbeam.exceptions import InputError

EXIT_SYSTEM_ERROR = 1
EXIT_INPUT_ERROR = 2


def _exit_with_error(message: str, status: int) -> NoReturn:
    print_message(f"Error: {message}")
    sys.exit(status)


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run the command in `arguments`, by default `sys.argv[1:]`, and exit."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message(f"Warning: {message}")
            arguments = expand_boolean_flags(sys.argv[1:] if arguments is None else arguments)
            status = app(arguments, prog_name="hornbeam", standalone_mode=False)
        sys.stdout.flush()
    except InputError as error:
        _exit_with_error(str(error), EXIT_INPUT_ERROR)
    except typer.TyperException as error:
        _exit_with_error(f"{error.format_message().rstrip('.')}. See --help.", EXIT_INPUT_ERROR)
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe, which is not an error
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)
    except OSError as error:
        _exit_with_error(f"{error.filename or 'Writing failed'}: {error.strerror or error}.", EXIT_SYSTEM_ERROR)
    except MemoryError:
        _exit_with_error("There is not enough memory for this table.", EXIT_SYSTEM_ERROR)
    sys.exit(status or 0)

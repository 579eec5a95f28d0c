"""The command's entry point: argument parsing, dispatch and error reporting."""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from balancing.cli.parser import parse_arguments
from balancing.errors import BalancingError, redact_urls

EXIT_USAGE_ERROR, EXIT_INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (by default `sys.argv`), and return its exit status."""
    options = parse_arguments(arguments)
    module = "estimate" if options.command in ("evaluate", "effect") else options.command
    try:
        from balancing.report.text import escape_control_characters

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"warning: {redact_urls(message)}", file=sys.stderr
            )
            import_module(f"balancing.cli.{module}").run_command(options)
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (BalancingError, OSError) as error:
        print(f"error: {escape_control_characters(redact_urls(error))}", file=sys.stderr)
        return EXIT_USAGE_ERROR
    except MemoryError:
        print(
            "error: Out of memory. Use fewer contexts, or partitioned Parquet files.",
            file=sys.stderr,
        )
        return EXIT_USAGE_ERROR
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return EXIT_INTERRUPTED
    return 0


def run() -> None:
    """Run `main` as the console script, and exit the process."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    exit_status = main()
    if exit_status == EXIT_INTERRUPTED:
        os._exit(exit_status)  # do not wait for worker threads
    sys.exit(exit_status)

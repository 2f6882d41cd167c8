"""The error that the user sees, and running a program that may cause one."""

import subprocess
from collections.abc import Sequence
from pathlib import Path


class StatsError(Exception):
    """A failure that is printed as one line: what went wrong, and the way out."""


def output_of(command: Sequence[str | Path], failure: str, way_out: str) -> str:
    """Runs a program and returns its standard output. If it fails, the error quotes its reason."""
    try:
        run = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise StatsError(f"{failure} ({command[0]}: {error.strerror}); {way_out}") from error
    if run.returncode != 0:
        raise StatsError(f"{failure} ({reason_in(run.stderr)}); {way_out}")
    return run.stdout


def reason_in(messages: str) -> str:
    """The line of a failed program's messages that says why: its first error, or else its last line."""
    lines = [line.strip() for line in messages.splitlines() if line.strip()]
    errors = [line for line in lines if line.startswith("E: ") or "error" in line.lower()]
    if errors:
        return errors[0]
    return lines[-1] if lines else "no message"

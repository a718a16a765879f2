"""A stand-in for the `msprof` command that works with the simulated runtime."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

from pytest_npudebug.sim import profile_writer

__all__ = ["install"]


def install(directory: Path) -> Path:
    """Write an `msprof` into the directory, and return that, for PATH."""
    script = directory / "msprof"
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m {__name__} "$@"\n')
    script.chmod(0o755)
    return directory


def main(arguments: list[str]) -> int:
    flags = dict(flag.partition("=")[::2] for flag in takewhile(lambda word: word.startswith("--"), arguments))
    output, program, status = Path(flags["--output"]), arguments[len(flags) :], 0
    if program:
        status = subprocess.call(
            program, env={**os.environ, "PROFILER_SAMPLECONFIG": json.dumps({"result_dir": str(output)})}
        )
    for tree in (output, *output.glob("PROF_*")):
        profile_writer.export(tree)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

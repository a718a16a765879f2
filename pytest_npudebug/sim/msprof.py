"""A simulated `msprof` command, which works with the simulated runtime."""

from __future__ import annotations

import sys

from pytest_npudebug.sim import profile_writer
from pytest_npudebug.system.unpatched import Path, json, os, shlex, subprocess

__all__ = ["install"]

_FAILED = 255


def install(directory: Path) -> Path:
    """Write an `msprof` into the directory, and return that, for PATH."""
    script = Path(directory, "msprof")
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m {__name__} "$@"\n')
    script.chmod(0o755)
    return directory


def main(arguments: list[str]) -> int:
    """`msprof --output=DIR [--flag=VALUE...] [PROGRAM...]`. With no program, it only exports."""
    words = list(arguments)
    flags = {}
    while words and words[0].startswith("--"):
        name, _, value = words.pop(0).partition("=")
        flags[name] = value
    output = Path(flags["--output"])
    program = [word for word in words if word]  # The real one drops empty arguments too.
    if program and not _profile(program, output):
        print("[ERROR] No profile was collected.")
        return _FAILED
    for tree in (output, *output.glob("PROF_*")):
        profile_writer.export(tree, database=flags.get("--type") == "db")
    print("[INFO] Profiling finished.")
    return 0


def _profile(program: list[str], output: Path) -> bool:
    """Run the program, and say whether that went well."""
    config = json.dumps({"result_dir": str(output)})
    status = subprocess.call(program, env={**os.environ, "PROFILER_SAMPLECONFIG": config})
    if status != 0:
        print("[WARN] The application ended abnormally.")
    # Of all the ways to fail, the real one notices only exit status 1.
    return status != 1 and any(output.glob("PROF_*"))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

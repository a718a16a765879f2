"""The `npudebug` command."""

from pytest_npudebug.cli.main import main

__all__ = ["main"]

"""The flags and their ini twins, checked."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pytest

from pytest_npudebug.core.errors import SettingError
from pytest_npudebug.core.text import parse_size, unknown

T = TypeVar("T")
_KEEP = ("failed", "all", "none")
_MAX_CARD = 255


class Options(NamedTuple):
    #: Whether every test is attended.
    watch: bool
    collect: bool
    profile: bool
    recover: bool
    lease: list[int]
    lease_timeout: float
    output: Path
    run_name: str | None
    keep: str
    backend: str
    product: str | None
    timeout: float | None
    env: dict[str, str]
    profile_options: dict[str, str]
    recipe_cache_dir: Path | None
    redact: bool
    max_size: int | None
    keep_runs: int | None


def seconds(value: object) -> float:
    try:
        number = float(value) if isinstance(value, str | int | float) and not isinstance(value, bool) else 0
    except (ValueError, OverflowError):
        number = 0
    if not 0 < number < math.inf:
        raise SettingError(f"{value!r} is not a number of seconds above 0.")
    return number


def parse_cards(text: str) -> list[int]:
    cards: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,3})(?:\s*-\s*([0-9]{1,3}))?\s*", part)
        if not found or not int(found[1]) <= int(found[2] or found[1]) <= _MAX_CARD:
            raise SettingError(f"{text!r} is not a list of cards. Write it like 0-7 or 0,2,4-5.")
        cards.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return sorted(cards)


def _run_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,99}", text):
        raise SettingError(f"{text!r} is not a name. Use up to 100 letters, digits, '.', '_' and '-'.")
    return text


def _keep(text: str) -> str:
    if text not in _KEEP:
        raise unknown("value", text, _KEEP)
    return text


def _positive(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise SettingError(f"{text!r} is not a whole number above 0.")
    return int(text)


def read_options(config: pytest.Config, flags: Any, cwd: Path) -> Options:
    """A flag outranks its ini key. Paths are relative to `cwd` on the command line, and else to the ini file."""

    def ini(name: str) -> Any:
        try:
            return config.getini(f"npu_{name}")
        except (TypeError, ValueError) as error:
            raise SettingError(f"ini npu_{name}: {error}") from None

    def switch(name: str) -> bool:
        return bool(getattr(flags, f"npu_{name}") or ini(name))

    def value(name: str, parse: Callable[[str], T]) -> T | None:
        flag = getattr(flags, f"npu_{name}")
        if flag is None and ini(name) in ("", None):
            return None
        try:
            return parse(str(ini(name) if flag is None else flag))
        except SettingError as error:
            source = f"ini npu_{name}" if flag is None else f"--npu-{name.replace('_', '-')}"
            raise SettingError(f"{source}: {error}") from None

    def path(name: str) -> Path | None:
        base = cwd if getattr(flags, f"npu_{name}") is not None or config.inipath is None else config.inipath.parent

        def parse(text: str) -> Path:
            if not text.strip():
                raise SettingError("the directory is empty. Name one, or leave the option out.")
            return Path(os.path.normpath(base / os.path.expanduser(text)))

        return value(name, parse)

    def pairs(name: str) -> dict[str, str]:
        found = {}
        for line in (*ini(name), *(getattr(flags, f"npu_{name}") or ())):
            key, equals, text = line.partition("=")
            if not equals or not re.fullmatch(r"\S+", key.strip()):
                raise SettingError(f"--npu-{name.replace('_', '-')}: {line!r} is not of the form NAME=VALUE.")
            found[key.strip()] = text.strip() if key != key.strip() else text
        return found

    lease = value("lease", parse_cards) or []
    return Options(
        watch=any([*map(switch, ("watch", "collect", "profile", "recover")), lease]),
        collect=switch("collect"),
        profile=switch("profile"),
        recover=switch("recover"),
        lease=lease,
        lease_timeout=value("lease_timeout", seconds) or 3600,
        output=path("output") or cwd / "npu-artifacts",
        run_name=value("run_name", _run_name),
        keep=value("keep", _keep) or "failed",
        backend=value("backend", str) or "auto",
        product=value("product", str),
        timeout=value("timeout", seconds),
        env=pairs("env"),
        profile_options=pairs("profile_option"),
        recipe_cache_dir=path("recipe_cache_dir"),
        redact=switch("redact"),
        max_size=value("max_size", parse_size),
        keep_runs=value("keep_runs", _positive),
    )

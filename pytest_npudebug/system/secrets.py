"""Keeping secrets out of what is stored.

A CI system masks secrets in its console, but not in the files that a job uploads. Two rules keep
them out of ours:

- Of a command line, only the words that are known to be harmless are recorded: `harmless_command`.
- In any other text, the values of secret-looking variables are masked: `secrets.mask`.

`store/masking.py` applies the second rule to every record and to every kept text file.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from urllib.parse import quote, unquote

from pytest_npudebug.system import environ
from pytest_npudebug.system.unpatched import hashlib, json, os, shlex

MASK = "***"
#: A shorter value, such as "1" or "true", would be masked all over texts that do not mean it.
_SHORTEST = 6
#: A fixture may make a new token for each test, and masking must not get slower with each. The
#: first values are those of the whole run. The newest are those of the tests that still write.
_FIRST_KEPT = 200
_NEWEST_KEPT = 100
_SWITCH_VALUES = ("enable", "enabled", "disable", "disabled", "default", "required", "optional")
#: Matches a name in capitals, with "_" between its words. AK and SK are Huawei Cloud's key pair.
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE|CREDENTIALS?|COOKIES?|WEBHOOK)\d*(_|$)"
    r"|(^|_)((API|ACCESS|SECRET|PRIVATE)?KEYS?|(API|ACCESS|AUTH)_TOKENS)\d*(_|$)"
    r"|(^|_)(PASS|PSW|CREDS?|AUTH|AUTHORIZATION|BEARER|JWT|PAT|AK|SK)\d*(_|$)"
    r"|_PWD$"
)
#: The password in a URL, or a token that stands in the place of the user.
_IN_URL = re.compile(r"://(?:[^/\s:@]*:)?([^/\s]+)@")
#: What pytest puts in place of the middle of a long value.
_CUT = "..."

_FLAG = re.compile(r"-[A-Za-z]|--|--[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_SMALL_NUMBER = re.compile(r"\d{1,4}(\.\d{1,4})?")
_SOURCE_FILE = re.compile(r"[\w./-]+\.(py|sh|bash|json|ya?ml|toml|ini|cfg|txt|onnx|om)(::\w+)*")
_MODULE = re.compile(r"[a-z_][a-z0-9_.]*")


@lru_cache(maxsize=4096)
def looks_secret(name: str) -> bool:
    """Whether a variable, option or fixture of this name is likely to hold a secret."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name)
    return _SECRET_NAME.search(words.upper()) is not None


class Secrets:
    """The secret values that this process has come across. `secrets` below is the only one in use.

    It begins with the environment. Whoever sets or sees further variables calls `learn`. A value is
    remembered after its variable has gone, since a log may still hold it.
    """

    def __init__(self) -> None:
        #: The ways in which each value may be written. The oldest value comes first.
        self._values: dict[str, list[str]] = {}
        #: All of those, the longest first.
        self._spellings: list[str] = []

    @property
    def spellings(self) -> Sequence[str]:
        return self._spellings

    def learn(self, variables: Mapping[str, object]) -> list[str]:
        """Note the secrets among these names and values. Returns the new ones, for `add`."""
        found = []
        for name, value in variables.items():
            if type(value) is not str:  # `isinstance` would wake a fixture that is a lazy proxy.
                continue
            counts_tokens = value.isdigit() and "TOKEN" in name.upper()  # As EOS_TOKEN_ID does.
            if looks_secret(name) and not counts_tokens:
                found.append(value)
            if "@" in value:
                for password in _IN_URL.findall(value):
                    found += [password, unquote(password)]
        return self.add(found)

    def learn_arguments(self, argv: Sequence[str]) -> None:
        """Note the secrets in `--token=VALUE`, `--token VALUE`, `--env=TOKEN=VALUE` and URLs."""
        previous = ""
        for word in argv:
            self.learn({"": word})
            if previous.startswith("-") and "=" not in previous and not word.startswith("-"):
                self.learn({previous: word})
            name, equals, value = word.partition("=")
            if equals and " " not in name:
                self.learn({name: value})
                inner_name, _, inner_value = value.partition("=")
                self.learn({inner_name: inner_value})
            previous = word

    def add(self, values: Iterable[str]) -> list[str]:
        """Note values that are known to be secret. Returns the new ones."""
        new = []
        for value in values:
            if value not in self._values:
                self._values[value] = _spellings_of(value)
                new.append(value)
        if new:
            for value in list(self._values)[_FIRST_KEPT:-_NEWEST_KEPT]:
                del self._values[value]
            spellings = set(chain.from_iterable(self._values.values()))
            self._spellings = sorted(spellings, key=len, reverse=True)
        return new

    def mask(self, text: str) -> str:
        """The text with `***` for each secret. Call it before a text is cut short or escaped."""
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        if _CUT in text:
            for spelling in self._spellings:
                text = _mask_cut_ends(text, spelling)
        return text

    def mask_bytes(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(os.fsencode(spelling), MASK.encode())
        return data

    def mask_name(self, name: str) -> str:
        """Like `mask`, but names that differ only in a secret stay different."""
        masked = self.mask(name)
        if masked == name:
            return name
        return f"{masked} #{digest([name])}"

    def mask_nodeid(self, nodeid: str) -> str:
        """A test's id as it is stored. Only its parameters can hold a secret."""
        test, bracket, parameters = nodeid.partition("[")
        if not bracket or not parameters.endswith("]"):
            return nodeid
        return f"{test}[{self.mask_name(parameters[:-1])}]"


def _spellings_of(value: str) -> list[str]:
    """A value of several lines is masked line by line, so that a log keeps its line numbers."""
    spellings = []
    for line in value.splitlines():
        line = line.strip()
        is_path = line.startswith("/") and os.path.exists(line)  # As in SSH_AUTH_SOCK.
        if len(line.strip("*")) < _SHORTEST or line.lower() in _SWITCH_VALUES or is_path:
            continue
        in_url = quote(line, safe="", errors="replace")
        spellings += [line, repr(line)[1:-1], ascii(line)[1:-1], json.dumps(line)[1:-1], in_url]
    return spellings


def _mask_cut_ends(text: str, secret: str) -> str:
    """Mask what is left of a secret where pytest has shortened it, as in 'hf_abcdef...uvwxyz'."""
    if secret[:_SHORTEST] not in text and secret[-_SHORTEST:] not in text:
        return text
    for length in range(len(secret) - 1, _SHORTEST - 1, -1):
        text = text.replace(secret[:length] + _CUT, MASK + _CUT)
        text = text.replace(_CUT + secret[-length:], _CUT + MASK)
    return text


secrets = Secrets()
secrets.learn(environ.current())


def digest(words: Sequence[str]) -> str:
    """Tells lists of words apart. It is slow on purpose, against guessing a password from it."""
    data = "\0".join(words).encode(errors="surrogatepass")
    return hashlib.pbkdf2_hmac("sha256", data, b"pytest-npudebug", 10_000).hex()[:8]


def harmless_command(argv: Sequence[str]) -> str:
    """A command line with `***` for each word that is not known to be harmless.

    Harmless are the program, the names of flags, small numbers, the module after `-m`, and the
    names of scripts and configuration files. The result does not depend on which files exist.
    """
    if not argv:
        return ""
    program, *arguments = argv
    if " " in program and not arguments and not os.path.exists(program):
        # A process that has set its own title has its whole command line in one word.
        program, *arguments = program.split() or [""]
    shown = [shlex.quote(program)]
    previous = ""
    for word in arguments:
        shown.append(_harmless_word(word, previous))
        previous = word
    return secrets.mask(" ".join(shown))


def command_name(argv: Sequence[str]) -> str:
    """What a command is called in a run. Commands whose arguments differ get different names."""
    shown = harmless_command(argv)
    if MASK in shown:
        return f"{shown} #{digest(argv)}"
    return shown


def is_harmless_value(value: str, flag: str) -> bool:
    """Whether the value may be recorded, wherever the flag before it comes from."""
    if looks_secret(flag):
        return False
    if flag == "-m" and _MODULE.fullmatch(value):
        return True
    return bool(_SMALL_NUMBER.fullmatch(value) or _SOURCE_FILE.fullmatch(value))


def _harmless_word(word: str, previous: str) -> str:
    name, equals, value = word.partition("=")
    if _FLAG.fullmatch(name):
        if equals and not is_harmless_value(value, name):
            return f"{name}={MASK}"
        return word
    flag = ""
    if _FLAG.fullmatch(previous):
        flag = previous
    if is_harmless_value(word, flag):
        return word
    return MASK

"""The bridge's metrics files, as JSON or text."""

from __future__ import annotations

import ast
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_npudebug.core import files
from pytest_npudebug.core.errors import FormatError
from pytest_npudebug.core.readers import Artifact, Reader, problem_of
from pytest_npudebug.core.text import listing
from pytest_npudebug.system.unpatched import Path, datetime, json

#: How a metrics file begins. The user chooses its name, so only this tells it from other files.
_START = re.compile(
    r'\s*(?:(?P<json>\[\s*\{\s*"(?:metric_name|triggered_by|generated_on|statistics)")'
    r"|Metric name\s*:)",
    re.IGNORECASE,
)
#: The headings of the text format, with the keys that the JSON format has for them.
_HEADINGS = {
    "metric name": "metric_name",
    "triggered by": "triggered_by",
    "generated on": "generated_on",
}
#: What lies between two records of the JSON format.
_SEPARATORS = re.compile(r"[\s,\[\]]*")
_MAX_RECORD = 16 * files.MIB


@dataclass(frozen=True)
class Metric:
    """One dump of one metric. Its counters run from the start of the process."""

    name: str
    trigger: str
    time: datetime.datetime
    fields: dict[str, Any]
    file: Path


def read_metrics(path: Path) -> Iterator[Metric]:
    """Each dump in the file, oldest first. Raises `FormatError` on reaching any damage."""
    with files.open_text(path) as text:
        start = _start_of(text)
        if start is None:
            raise FormatError(f"{path}: is neither a JSON nor a text metrics file")
        read_records = _text_records
        if start["json"]:
            read_records = _json_records
        try:
            for record in read_records(text):
                yield _metric(record, path)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"{path}: {error}") from None


def _start_of(text: io.TextIOWrapper) -> re.Match[str] | None:
    start = _START.match(text.read(512))
    text.seek(0)
    return start


def _is_metrics_file(path: Path) -> bool:
    try:
        with files.open_text(path) as text:
            return _start_of(text) is not None
    except FormatError:
        return False


def _json_records(text: io.TextIOWrapper) -> Iterator[object]:
    """The array's objects, one by one. A killed process leaves it unclosed, after a whole one."""
    decoder = json.JSONDecoder()
    buffer = ""
    position = 0
    while True:
        separators = _SEPARATORS.match(buffer, position)
        assert separators is not None
        position = separators.end()
        try:
            record, position = decoder.raw_decode(buffer, position)
        except ValueError as error:
            # The buffer may only end in the middle of a record, so try again with more.
            rest = buffer[position:]
            more = ""
            if len(rest) < _MAX_RECORD:
                more = text.read(files.MIB)
            if rest and not more:
                problem, _, _position = str(error).partition(": line ")
                raise ValueError(
                    f"a record is cut short or damaged ({problem}): {rest[:60]!r}"
                ) from None
            if not more:
                return
            buffer = rest + more
            position = 0
        else:
            yield record


def _text_records(text: io.TextIOWrapper) -> Iterator[object]:
    """The records of the text format, in the shape that those of the JSON format have."""
    record: dict[str, Any] = {}
    lines = iter(lambda: text.readline(files.MAX_LINE), "")
    for number, line in enumerate(lines, 1):
        key, colon, value = line.partition(":")
        key = key.strip()
        heading = key.lower()
        if heading == "metric name" and record:
            yield record
            record = {}
        if heading in _HEADINGS:
            record[_HEADINGS[heading]] = value.strip()
        elif heading == "statistics":
            record["statistics"] = {}
        elif key:
            try:
                record["statistics"][key] = _literal(value.strip())
            except (KeyError, ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                raise ValueError(f"line {number} is cut short or damaged: {line[:60]!r}") from None
        elif colon:
            raise ValueError(f"line {number} has no name")
    if record:
        yield record


def _literal(text: str) -> Any:
    """A value as Python printed it. Raises unless the JSON format could hold it too."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # Python only warns of some damage, such as `1if`.
        value = ast.literal_eval(text)
    json.dumps(value)
    return value


def _metric(record: Any, path: Path) -> Metric:
    try:
        name = record["metric_name"].strip()
        # On Python 3.11 the text format spells the trigger with the name of its enum.
        trigger = str(record["triggered_by"]).rpartition(".")[2]
        time = datetime.datetime.fromisoformat(record["generated_on"])
        time.timestamp()  # It raises for a date that could not be compared with a test's start.
        fields = dict(record["statistics"])
        _check_counters(fields)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(
            f"a record is cut short or damaged ({error!r}): {str(record)[:60]}"
        ) from None
    return Metric(name, trigger, time, fields, path)


def _check_counters(fields: dict[str, Any]) -> None:
    totals = [fields[key] for key in ("TotalNumber", "TotalHit") if key in fields]
    if not fields or any(type(number) is not int for number in totals):
        raise ValueError("its counters are missing or not whole numbers")
    if any(type(number) is not int for number in fields.get("FallbackOps", {}).values()):
        raise ValueError("its operator counts are not whole numbers")


def _last_fields(path: Path) -> dict[str, dict[str, Any]]:
    """The last dump of each metric in the file."""
    return {metric.name: metric.fields for metric in read_metrics(path)}


def summarize(path: Path) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "metrics": _last_fields(path),
        "triggers": sorted({metric.trigger for metric in read_metrics(path)}),
        "rank": None,
    }
    rank = re.search(r"-rank(\d{1,9})", path.name)
    if rank:
        summary["rank"] = int(rank[1])
    return summary


class _Growth(NamedTuple):
    """The fields of one metric in one file, before the test and at the end."""

    before: dict[str, Any]
    after: dict[str, Any]

    @property
    def total(self) -> int:
        return int(self.after.get("TotalNumber", 0) - self.before.get("TotalNumber", 0))

    @property
    def operators(self) -> Counter[str]:
        before = Counter[str](self.before.get("FallbackOps", {}))
        after = Counter[str](self.after.get("FallbackOps", {}))
        return after - before


class Metrics(Reader[Metric]):
    """Every metrics file under a directory: each rank's, and each later process's.

    For a test that shares its process, the counts are those since the test began.
    """

    kind = "metrics"

    @staticmethod
    def find(root: Path, depth: int, since: float) -> Iterator[Artifact]:
        for path in files.walk(root, depth, since):
            if _is_metrics_file(path):
                yield Artifact((path,), problem_of(_last_fields, path))

    def __iter__(self) -> Iterator[Metric]:
        if isinstance(self._source, Path) and self._source.is_file():
            # A file that was named is not passed over in silence.
            yield from read_metrics(self._source)
            return
        for artifact in self._artifacts():
            yield from read_metrics(artifact.path)

    def latest(self, name: str) -> list[dict[str, Any]]:
        """The metric's last fields in each file that has it."""
        last = {metric.file: metric.fields for metric in self if metric.name == name}
        return list(last.values())

    @property
    def compilations(self) -> int:
        """Graphs compiled. The bridge does not count those of eager mode."""
        __tracebackhide__ = True
        return sum(growth.total for growth in self._growths("graph_compilation"))

    @property
    def cpu_fallbacks(self) -> Counter[str]:
        """How often each operator ran on the CPU."""
        __tracebackhide__ = True
        fallbacks = Counter[str]()
        for growth in self._growths("cpu_fallback"):
            fallbacks += growth.operators or Counter(unnamed=growth.total)
        return fallbacks

    def assert_no_cpu_fallback(self) -> None:
        __tracebackhide__ = True
        operators = [f"{name} x{number}" for name, number in self.cpu_fallbacks.most_common()]
        if operators:
            raise AssertionError(
                f"metrics: expected no CPU fallback in {listing(self.paths)}\n"
                f"  these ran on the CPU: {listing(operators, 20)}\n"
                "  Replace them, or give them dtypes that the card supports."
            )

    def assert_max_compilations(self, limit: int) -> None:
        __tracebackhide__ = True
        number = self.compilations
        if number > limit:
            raise AssertionError(
                f"metrics: expected at most {limit} graph compilations in {listing(self.paths)}\n"
                f"  there were {number}. Each new shape compiles again: pad or bucket the inputs."
            )

    def _growths(self, name: str) -> list[_Growth]:
        """How the metric grew in each file. With no metrics at all, nothing can be asserted."""
        __tracebackhide__ = True
        since = 0.0
        if not isinstance(self._source, Path):
            since = self._source.since
        metrics = list(self)
        if not metrics:
            raise AssertionError(self._absence())
        before = {}
        after = {}
        for metric in metrics:
            if metric.name != name:
                continue
            after[metric.file] = metric.fields
            if metric.time.timestamp() < since:
                before[metric.file] = metric.fields
        return [_Growth(before.get(file, {}), fields) for file, fields in after.items()]

"""The manifest's format, and the reports made from it."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pytest_npudebug.core.causes import Cause, Details, Proof
from pytest_npudebug.report import html, terminal
from pytest_npudebug.report.manifest import Manifest
from pytest_npudebug.report.record import FileEntry, ProfileSummary, Record

from support import write

EVIL = '<img src=x onerror="document.title=`pwned`"></pre></script>|[a](javascript:b) **c** @d\x1b\n# e'
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.fixture
def manifest(tmp_path):
    cause = Cause("kernel_fault", EVIL, kernel=EVIL, reason=EVIL, file="javascript:alert(1)", line=1)
    failed = Record(
        f"test[{EVIL}]", outcome="failed", dir="t", cause=cause, settings={"NPU_COLLECT_PATH": EVIL}, misses=(EVIL,)
    )
    failed.details = Details(proof=[Proof(cause.file, 1, EVIL)])
    failed.files = (FileEntry("plog", "t/a b#.log", "default", True, 5, True),)
    profiled = Record("test_fast", profile=ProfileSummary("complete", 3, {EVIL: 2, "Add": 1}, {}, [EVIL, "Add"]))
    plain = [Record(f"test_{number}[{EVIL if number == 1 else ''}]") for number in range(10_000)]
    made = Manifest(tmp_path, 1, True, [failed, profiled, *plain])
    made.write()
    return made


def test_a_manifest_reads_back_as_it_was_written(manifest):
    assert Manifest.read(manifest.run).tests == manifest.tests
    tests = json.loads((manifest.run / "manifest.json").read_text())["tests"]
    assert all({"nodeid", "attempt", "outcome", "dir", "simulated", "cause", "files"} <= set(test) for test in tests)
    assert set(tests[0]["cause"]) == {
        "category",
        "summary",
        "kernel",
        "binary",
        "operator",
        "reason",
        "code",
        "device",
        "pid",
        "file",
        "line",
    }


def test_a_run_stored_in_format_1_opens_whole(npudebug, tmp_path):
    """Later releases must keep this passing, with the stored file as it is."""
    shutil.copy(Path(__file__).with_name("manifest-format-1.json"), tmp_path / "manifest.json")
    assert npudebug("check", tmp_path, "--expect=plog,kernel,graph,exception_dump,profile").status == 0
    assert npudebug("explain", tmp_path).data["cause"]["operator"] == "GatherV2"
    assert npudebug("diff", tmp_path, tmp_path).data["differences"][0]["a"] == 10
    assert "MatMulV2" in Path(npudebug("report", tmp_path).data["report"]).read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2, "tests": []}', "Upgrade"),
        ('{"format": 1, "tests": [{"nodeid": 5}]}', "is damaged"),
        ('{"format": 1, "tests": [{"nodeid": "a", "files": [{"kind": "plog"}]}]}', "is damaged"),
        ('{"format": 1, "tests": [', "not valid JSON"),
    ],
)
def test_a_manifest_that_cannot_be_read_says_why(npudebug, tmp_path, text, message):
    write(tmp_path / "manifest.json", text)
    result = npudebug("report", tmp_path)
    assert (result.status, message in result.text) == (1, True)


def test_markdown_keeps_text_as_text(manifest, npudebug):
    text = npudebug("report", manifest.run, "--markdown").data["markdown"]
    assert "&lt;img" in text
    assert not re.search(r"<img|(?<!\\)\[a|\*\*c|@d|\x1b|^# e|script>", text, re.M)
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in text.splitlines() if line.startswith("|")} == {3, 4}
    assert not (manifest.run / "report.html").exists()


def test_html_is_self_contained_and_keeps_text_as_text(manifest):
    page = html.render(manifest)
    assert (page.count("<script"), page.count("</script"), "<img" in page, "\x1b" in page) == (1, 1, False, False)
    assert set(re.findall(r'href="([^"]*)"', page)) == {"./javascript%3Aalert%281%29", "./t/", "./t/a%20b%23.log"}
    assert len(page) < 1_500_000


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium")
@pytest.mark.parametrize(
    ("scheme", "background"), [(1, "rgb(255, 255, 255)"), (0, "rgb(13, 17, 23)")], ids=["light", "dark"]
)
def test_in_a_browser_the_filter_works_on_ten_thousand_tests(manifest, tmp_path, scheme, background):
    probe = """<script>
        const visible = text => { box.value = text; box.dispatchEvent(new Event("input"));
            return document.querySelectorAll("section:not([hidden]) .test:not([hidden])").length };
        const found = [visible("TEST_999"), visible("kernel_fault"), visible("no such thing"), visible("")];
        document.body.textContent = JSON.stringify([found, document.images.length, getComputedStyle(document.body).backgroundColor]);
    </script>"""
    page = write(tmp_path / "page.html", html.render(manifest) + probe)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={tmp_path}/profile", f"--blink-settings=preferredColorScheme={scheme}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    result = subprocess.run([BROWSER, *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120)
    if "No usable sandbox" in result.stderr:
        pytest.skip("this system does not let Chromium make its sandbox")
    assert json.loads(re.search(r"<body>(.*)</body>", result.stdout, re.S)[1]) == [[11, 1, 0, 10_002], 0, background]
    assert "pwned" not in result.stdout


def test_a_top_operator_with_no_time_is_left_out(tmp_path):
    record = Record("test_it", profile=ProfileSummary("complete", 3, {"Add": 1}, {}, ["Lost", "Add"]))
    assert "Add 1.0" in [line.strip() for line in terminal.closing(Manifest(tmp_path, 1, True, [record]))]

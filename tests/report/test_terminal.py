import pytest

from pytest_npudebug.core.causes import Cause
from pytest_npudebug.records.jobs import Job
from pytest_npudebug.records.record import Failure, Investigation, ProfileSummary, Record
from pytest_npudebug.report import terminal

from made_up_runs import STACKS, faulted, make_run


def closing(manifest):
    return [line.strip() for line in terminal.closing(Job([manifest]))]


def test_each_stack_says_whose_it_is_and_the_odd_rank_is_pointed_out(tmp_path):
    lines = terminal.section(faulted(tmp_path, "test_ranks", stacks=STACKS), tmp_path).splitlines()
    titles = [line for line in lines if line.startswith("stack:")]
    assert titles == [
        "stack: rank 2 (pid 13), unlike the other ranks",
        "stack: ranks 0, 1, 3 (pids 11, 12, 14)",
        "stack: pid 10",
    ]
    assert lines[lines.index(titles[0]) + 1].strip() == "train.py:4 in load_shard"


def test_no_rank_is_odd_in_an_even_split(tmp_path):
    stacks = [{"pids": [n], "ranks": [n], "frames": [f"a.py:{n} in f"]} for n in range(2)]
    assert "unlike" not in terminal.section(
        faulted(tmp_path, "test_ranks", stacks=stacks), tmp_path
    )


@pytest.mark.parametrize(
    ("investigation", "expected"),
    [
        (
            Investigation("reproduced", "model.py:12", "again", values="index 9 >= 2"),
            ["reproduced", "model.py:12", ">= 2"],
        ),
        (Investigation("passes_alone", None, None), ["passes when it runs alone"]),
        (
            Investigation("differs", None, "again", Cause("crash", "it died")),
            ["another way", "it died [crash]"],
        ),
    ],
    ids=["reproduced", "passes_alone", "differs"],
)
def test_an_investigation_is_told_under_the_test_and_at_the_end(tmp_path, investigation, expected):
    record = faulted(tmp_path, "test_it")
    record.investigation = investigation
    for text in (
        terminal.section(record, tmp_path),
        "\n".join(closing(make_run(tmp_path, record))),
    ):
        assert [part for part in expected if part not in text] == []


def test_attempts_are_not_counted_as_tests(tmp_path):
    lines = closing(make_run(tmp_path, *(faulted(tmp_path, "test_it") for _ in range(3))))
    assert lines[:2] == [
        "1 test: vector core exception in GatherV2 [kernel_fault]",
        "test_it (3 attempts)",
    ]
    assert lines[2].startswith("evidence of 1 of 1 test kept")


def test_a_card_that_was_set_aside_is_named_in_a_green_run(tmp_path):
    assert "card 3 was set aside: it is sick" in closing(
        make_run(tmp_path, "a passed", set_aside={"3": "it is sick"})
    )


def test_top_operators_have_units_and_calls_and_one_with_no_time_is_left_out(tmp_path):
    profile = ProfileSummary(
        "complete", 890, {"Add": 500, "Conv2D": 390}, {"Add": 50}, ["Lost", "Add", "Conv2D"]
    )
    assert "Add 500.0 us in 50 calls, Conv2D 390.0 us" in closing(
        make_run(tmp_path, Record("a", profile=profile))
    )


def test_blocking_launch_is_advised_only_until_a_rerun_has_used_it(tmp_path):
    advice = "Check the indices. ASCEND_LAUNCH_BLOCKING=1 raises at its line."
    record = faulted(tmp_path, "test_it", advice=advice)
    assert advice in terminal.section(record, tmp_path)
    record.investigation = Investigation("passes_alone", None, None)
    assert "Check the indices.\n" in terminal.section(record, tmp_path)


def test_the_end_of_a_run_says_what_stopped_it_and_how_many_tests_were_not_run(tmp_path):
    stopped = Failure("KeyError: 'x'", "conftest.py:4")
    lines = closing(make_run(tmp_path, stopped=stopped, not_run=["a", "b"], exit_status=3))
    assert lines[:2] == [
        "this run stopped at conftest.py:4: KeyError: 'x'",
        "2 tests not run; report.html lists them",
    ]

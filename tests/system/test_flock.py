"""`holding`, judged by the kernel's own answer to another descriptor."""

import fcntl
import os

import pytest

from pytest_npudebug.system import flock

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_the_lock_lasts_for_the_block_also_if_that_raises(tmp_path):
    path = tmp_path / "lock"
    with pytest.raises(KeyError), flock.holding(path, 0):
        raise KeyError
    assert not is_locked(path)
    with flock.holding(path, 0):
        assert is_locked(path)


def test_a_wait_that_runs_out_names_the_file(tmp_path):
    path = tmp_path / "lock"
    with (
        flock.holding(path, 0),
        pytest.raises(TimeoutError, match=r"lock was still locked after 0\.01 s"),
        flock.holding(path, 0.01),
    ):
        pass


def test_a_fork_that_outlives_the_block_does_not_keep_the_lock(tmp_path):
    path = tmp_path / "lock"
    reader, writer = os.pipe()
    with flock.holding(path, 0):
        child = os.fork()
        if child == 0:
            os.close(writer)
            os.read(reader, 1)
            os._exit(0)
    try:
        assert not is_locked(path)
    finally:
        os.close(writer)
        os.close(reader)
        os.waitpid(child, 0)


def test_a_fork_that_leaves_the_block_does_not_end_the_lock(tmp_path):
    path = tmp_path / "lock"
    child = None
    try:
        with flock.holding(path, 0):
            child = os.fork()
            if child:
                os.waitpid(child, 0)
                assert is_locked(path)
    finally:
        if child == 0:
            os._exit(0)

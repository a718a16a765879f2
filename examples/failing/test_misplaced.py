"""An artifact in a losing location. The failure names both directories."""

import pytest

from pytest_npudebug.sim import ascend


@pytest.mark.npu_collect(expect=["kernel"])
def test_kernels_are_collected(monkeypatch):
    monkeypatch.delenv("NPU_COLLECT_PATH")
    ascend.run_graph("Add")

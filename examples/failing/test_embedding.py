"""A suite that knows nothing of the plugin. Run it with --npu-watch, and then with --npu-recover."""

from pytest_npudebug.sim import ascend


def test_lookup():
    ascend.gather(rows=100, indices=[3, 250])
    ascend.launch("MatMul")


def test_projection():
    ascend.launch("MatMul")

"""`npu_debug.ascend`."""

from __future__ import annotations

from pytest_npudebug.ascend.dump import ExceptionDumps
from pytest_npudebug.ascend.fusion import Fusions
from pytest_npudebug.ascend.graph import Graphs
from pytest_npudebug.ascend.kernel import Kernels
from pytest_npudebug.ascend.plog import Plogs
from pytest_npudebug.ascend.profile import Profiles
from pytest_npudebug.core.artifacts import Source


class AscendView:
    """One test's Ascend files. Each reader looks afresh whenever it is used."""

    def __init__(self, source: Source) -> None:
        self.plogs = Plogs(source)
        self.exception_dumps = ExceptionDumps(source)
        self.graphs = Graphs(source)
        self.kernels = Kernels(source)
        self.fusions = Fusions(source)
        self.profiles = Profiles(source)

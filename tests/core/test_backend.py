"""Backends from other packages. This is the example of docs/backends.md."""

import re

from support import PLAIN, ROOT


def test_a_backend_from_another_package_gets_all_that_the_built_in_ones_do(project):
    (source,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/backends.md").read_text())
    project.write("acme_backend.py", source)
    project.write("acme-1.0.dist-info/METADATA", "Name: acme\nVersion: 1.0")
    project.write("acme-1.0.dist-info/entry_points.txt", "[npudebug]\nacme = acme_backend")
    project.tests(
        PLAIN,
        """
        @pytest.mark.npu_collect(trace_depth=3, expect=["trace"])
        @pytest.mark.parametrize("text", ["step", ""])
        def test_it(npu_debug, text):
            assert os.environ["ACME_DEPTH"] == "3"
            (npu_debug.where("trace").dir / "a.trace").write_text(text)

        @pytest.mark.npu_collect(trace_depth=99)
        def test_bad():
            pass
        """,
    )
    result = project.run()
    result.assert_outcomes(passed=1, failed=1, errors=1)
    result.stdout.fnmatch_lines(
        ["*ACME_DEPTH='99' is not a whole number from 1 to 9*", "  not whole: *a.trace is empty"]
    )

"""Intel Gaudi: readers for what the PyTorch bridge writes, and its recipe cache. None needs pytest."""

from typing import TYPE_CHECKING

from pytest_npudebug.core.lazy import exporter

if TYPE_CHECKING:
    from pytest_npudebug.gaudi.cache import RecipeCache
    from pytest_npudebug.gaudi.graphs import HabanaGraphs
    from pytest_npudebug.gaudi.logs import HabanaLogs
    from pytest_npudebug.gaudi.metrics import Metrics
    from pytest_npudebug.gaudi.racing import race
    from pytest_npudebug.gaudi.recipes import Recipes

__all__ = ["HabanaGraphs", "HabanaLogs", "Metrics", "RecipeCache", "Recipes", "race"]

if not TYPE_CHECKING:
    __getattr__ = exporter(__name__, __all__, ["logs", "metrics", "graphs", "recipes", "cache", "racing"])

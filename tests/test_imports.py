"""No file imports another in a circle, not even inside a function or for type checking."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_no_file_imports_another_in_a_circle():
    graph = grimp.build_graph("vnnkit", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    # This one is imported inside a function, so the graph is known to include those.
    assert "vnnkit.verifier.search.kernels.driver" in imports["vnnkit.verifier.search.strategy"]
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as circle:
        pytest.fail(" imports ".join(reversed(circle.args[1])))

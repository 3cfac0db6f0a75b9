"""The search on convex hulls, against a mixed-integer program. test_rounding.py holds its bounds to fractions."""

import numpy as np
import pytest

import vnnkit
from exact_optimum import milp_least, zonotope_bounds
from support import mlp, random_layers, text_v1
from vnnkit.verifier.search import neurons, shallow


def one_layer(seed, inputs=20, width=14, density=1.0):
    """A network, and the least and the largest of its outputs on [-1, 1]."""
    layers, box = random_layers((inputs, width, 1), seed), np.outer([-1.0, 1.0], np.ones(inputs))
    layers[0][0][np.random.default_rng(seed).random((width, inputs)) > density] = 0
    return mlp(layers), [sign * milp_least(layers, box, zonotope_bounds(layers, *box), sign) for sign in (1, -1)]


@pytest.fixture
def only_hulls(monkeypatch):
    monkeypatch.setattr(neurons, "_plan", lambda *_: pytest.fail("the search on hulls gave up"))


@pytest.mark.usefixtures("only_hulls")
@pytest.mark.parametrize("density", [1.0, 0.3])
@pytest.mark.parametrize("seed", range(4))
def test_each_side_of_the_range_is_decided_without_an_attack(seed, density):
    network, (least, most) = one_layer(seed, density=density)
    for below, above, answer in [(1e-3, 1e-3, "unsat"), (1e-3, -1e-3, "sat"), (-1e-3, 1e-3, "sat")]:
        text = text_v1(20, 1, f"(or (<= Y_0 {least - below:.6f}) (>= Y_0 {most + above:.6f}))")
        assert vnnkit.verify(vnnkit.parse_query(text), network, attack=False).answer == answer


@pytest.mark.usefixtures("only_hulls")
def test_a_wider_layer_takes_few_regions(monkeypatch):
    network, (_, most) = one_layer(0, inputs=30, width=28)
    query, regions, still_open = (
        vnnkit.parse_query(text_v1(30, 1, f"(>= Y_0 {most + 0.01:.6f})")),
        [],
        shallow._still_open,
    )
    monkeypatch.setattr(shallow, "_still_open", lambda p, c: regions.append(len(p.iterate.phases)) or still_open(p, c))
    assert vnnkit.verify(query, network).answer == "unsat"
    assert 0 < sum(regions) < 100


def test_a_certificate_comes_from_a_search_with_hints(tmp_path):
    network, (_, most) = one_layer(0)
    query = vnnkit.parse_query(text_v1(20, 1, f"(>= Y_0 {most + 0.01:.6f})"))
    assert vnnkit.verify(query, network, proof=tmp_path / "proof").refutation.tree.method == "hulls"
    assert vnnkit.validate(tmp_path / "proof", query, network).verdict == "valid"

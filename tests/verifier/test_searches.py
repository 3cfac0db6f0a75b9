"""Each search by itself against z3, and the rules that turn their results into a verdict."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
import z3

import vnnkit
from exact_optimum import exact_maximum
from support import mlp, model, random_layers, text_v1
from vnnkit.instance import open_instance
from vnnkit.verifier import candidates, exact, solve
from vnnkit.verifier.bounds.reduction import reduce_graph
from vnnkit.verifier.control import Control
from vnnkit.verifier.results import NOTHING_FOUND, Found, Open, Outlook, Proved, Refutation, combine
from vnnkit.verifier.search import branching, neurons, strategy
from vnnkit.verifier.search.boxes import split_boxes
from vnnkit.verifier.search.frontier import BUDGET_SPENT, Expansion, Frontier, branch_and_bound
from vnnkit.verifier.search.kernels.driver import search_boxes
from vnnkit.verifier.stars.enumeration import search_stars
from vnnkit.verifier.tree import CaseSplit, ClauseSplit, InputSplit, NeuronSplit


def stars(problem, core, context):
    return search_stars(core, core.regions(problem), problem.cases, np.ones(core.neurons, bool), context)


def branch(problem, core, context):
    return branching.Branching(core, problem, context).search()


def matrix_free(problem, core, context):
    return combine(problem.cases, strategy._search_matrix_free(problem, context))


def boxes(problem, core, context):
    """It leaves a tie unfinished, and the strategy then goes on with a search of the core."""
    result = split_boxes(problem, context)
    return stars(problem, core, context) if result is BUDGET_SPENT else result


MANY_INPUTS = {(branching, "FEW_INPUTS"): 0, (branching, "_SMALL_CORE"): 0}
PATHS = {
    "stars": (stars, {}),
    "compiled stars": (lambda *arguments: search_boxes(*arguments, as_stars=True), {}),
    "compiled boxes": (search_boxes, {}),
    "branching on inputs": (branch, {}),
    "branching on a small core": (branch, {(branching, "FEW_INPUTS"): 0}),
    "branching on neurons": (branch, MANY_INPUTS),
    "boxes in NumPy": (boxes, {}),
    "matrix-free": (matrix_free, {(strategy, "_LARGEST_EASY_CORE"): 0}),
    "tightening first": (neurons.search_neurons, MANY_INPUTS | {(neurons, "_FIRST_ALLOWANCE"): 1.0}),
}
WITHOUT_TREES = ("boxes in NumPy", "matrix-free")


@pytest.fixture(params=PATHS)
def forced(request, monkeypatch):
    """One path, with no shortcut before it. No witness is accepted, so a solvable query ends as `unknown`."""
    path, settings = PATHS[request.param]

    def search(problem, context, refined):
        return path(problem, reduce_graph(problem.graph, *problem.hull(), context, records=context.records), context)

    monkeypatch.setattr(solve, "search", search)
    monkeypatch.setattr(candidates.CandidateChecker, "_try", lambda *_: None)
    for (module, name), value in settings.items():
        monkeypatch.setattr(module, name, value)


def decide(query, network, records=False):
    instance = open_instance(vnnkit.parse_query(query), network, False)
    return solve.solve(instance, Control(np.inf, 2, attack=False, refined=None, records=records))


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize(("sizes", "seed"), [((2, 4, 4, 1), 1), ((3, 6, 1), 0), ((2, 8, 7, 1), 2)])
def test_each_path_meets_z3_a_few_roundings_from_the_maximum(sizes, seed):
    maximum, network = exact_maximum(sizes, seed), mlp(random_layers(sizes, seed))
    rounding = Fraction(np.spacing(abs(float(maximum))))
    for relation, roundings, is_solvable in [(">", -2, True), (">=", 0, True), (">", 0, False), (">=", 2, False)]:
        verdict = decide(text_v1(sizes[0], 1, f"({relation} Y_0 {maximum + roundings * rounding})"), network)
        assert verdict.answer == ("unknown" if is_solvable else "unsat")
        assert ("solutions exist over the reals" in verdict.meaning) == is_solvable


@pytest.mark.parametrize("forced", [name for name in PATHS if name not in WITHOUT_TREES], indirect=True)
@pytest.mark.usefixtures("forced")
def test_a_recorded_tree_names_its_splits_and_has_no_open_leaf():
    sizes = (2, 8, 7, 1)
    query, network = (
        text_v1(2, 1, f"(>= Y_0 {exact_maximum(sizes, 2) + Fraction(1, 1000)})"),
        mlp(random_layers(sizes, 2)),
    )
    tree = decide(query, network, records=True).refutation.tree
    assert tree.is_closed()
    splits = [node for node in tree.nodes() if isinstance(node.split, InputSplit | NeuronSplit)]
    assert splits
    for node in splits:
        assert len(node.children) == 2
        assert node.split.element < (2 if isinstance(node.split, InputSplit) else node.split.node.size)
    assert len(list(decide(query, network).refutation.tree.nodes())) == 1


def test_a_split_on_a_clause_has_a_proof_for_each_option():
    choices = [f"(or (<= X_{i} -0.5) (>= Y_{i} 0.5))" for i in range(20)]
    verdict = decide(text_v1(20, 20, *choices, "(>= X_19 0)", "(<= Y_19 0.25)"), model("Y = Relu(X)", (20,)), True)
    clauses = [node for node in verdict.refutation.tree.nodes() if isinstance(node.split, ClauseSplit)]
    assert clauses
    assert all(len(node.children) == len(node.split.options) for node in clauses)
    assert verdict.refutation.tree.is_closed()


@pytest.mark.parametrize("activation", exact._EXACT_FORMS, ids=lambda activation: activation.name)
def test_z3_is_told_the_activation_that_numpy_computes(activation):
    context = z3.Context()
    for point in np.arange(-3, 3.25, 0.25):
        stated = z3.simplify(exact._EXACT_FORMS[activation](z3.RealVal(Fraction(point), context)))
        assert stated.as_fraction() == activation.value(point)


def test_a_search_that_forgets_a_case_gives_no_unsat(monkeypatch):
    query, network = text_v1(1, 1, "(or (>= Y_0 2) (<= Y_0 -2))"), model("Y = Relu(X)", (1,))
    assert decide(query, network).answer == "unsat"
    monkeypatch.setattr(solve, "search", lambda problem, *_: Proved.by("haste", problem.cases[1:]))
    assert decide(query, network).answer == "unknown"
    with pytest.raises(ValueError, match="leaves out a case"):
        Refutation(2, Proved.by("haste", np.array([1])))


def test_results_combine_by_their_cases():
    cases, first, rest = np.arange(3), Proved.by("a", np.array([0])), Proved.by("b", np.array([1, 2]))
    stuck, found = Open("stuck"), Found("witness")
    assert isinstance(combine(cases, [first, NOTHING_FOUND, rest]).tree.split, CaseSplit)
    assert combine(cases, [NOTHING_FOUND, first, stuck, Open("later"), BUDGET_SPENT]) is stuck
    results = iter([first, found, rest])
    assert combine(cases, results) is found
    assert next(results) is rest


@pytest.mark.parametrize("capacity", [np.inf, 3, -1])
def test_branch_and_bound_keeps_its_claim_only_if_every_part_closes(capacity):
    claim, control = Proved.by("claim", np.arange(1)), Control(np.inf, 2, False, None)

    def run(at_last_leaf, gives_up=bool):
        frontier, seen = Frontier(lambda number: -number, lambda _: 1, capacity), []

        def expand(number):
            seen.append(number)
            if number < 32:
                return Expansion([2 * number, 2 * number + 1])
            return Expansion(results=at_last_leaf if number == 63 else [])

        frontier.extend([1])
        return branch_and_bound(frontier, expand, control, claim, gives_up), sorted(seen)

    stuck = Open("stuck")
    assert run([]) == (claim, list(range(1, 64)))
    assert run([stuck]) == (stuck, list(range(1, 64)))
    for ending in (Found("witness"), Open("hopeless", Outlook.HOPELESS)):
        assert run([ending])[0] is ending
    assert run([], lambda: True) == (BUDGET_SPENT, [])


@pytest.mark.parametrize("width", [0, 1e-16, 5e-15, 8e-15, 2e-14, 1e-12])
def test_inputs_of_any_narrow_width_in_several_boxes(width):
    """Whether such inputs count as fixed decides both how cases are grouped and how the core is built."""
    layers = random_layers((20, 8, 1), 0)
    narrow = [f"(and (>= X_{i} 1) (<= X_{i} {1 + Fraction(width)}))" for i in range(2, 20)]
    boxes = "(or (and (>= X_0 -1) (<= X_0 -0.5)) (and (>= X_0 0.5) (<= X_0 1)))"
    inputs = np.ones((20, 101 * 101))
    inputs[:2] = np.reshape(np.meshgrid(*[np.linspace(-1, 1, 101)] * 2), (2, -1))
    hidden = np.maximum(layers[0][0] @ inputs[:, np.abs(inputs[0]) >= 0.5] + layers[0][1][:, None], 0)
    highest = (layers[1][0] @ hidden + layers[1][1]).max()
    for shift, answer in [(-0.001, "sat"), (0.01, "unsat")]:
        conditions = [*narrow, boxes, "(<= X_1 1)", f"(>= Y_0 {highest + shift})"]
        assert decide(text_v1(20, 1, *conditions, box=(-1, 2)), mlp(layers)).answer == answer


def test_box_splitting_turns_to_stars_when_it_stalls():
    """Halving alone leaves thirteen neurons unstable here, in ever more boxes."""
    unsafe = "(or (and (>= (- Y_0 Y_1) 2.089058503) (<= Y_2 -0.055607898)) (<= Y_1 -0.900292626))"
    query = text_v1(3, 3, "(<= (+ X_0 X_1) 0.25)", unsafe)
    assert decide(query, mlp(random_layers((3, 10, 10, 3), 61))).answer == "unsat"


def test_the_lowest_bound_counts_the_part_that_another_thread_works_on():
    frontier = Frontier(lambda bound: bound)
    frontier.extend([-3.0, -2.0, -1.0])
    with ThreadPoolExecutor(1) as other:
        assert other.submit(frontier.pop).result() == -3
        assert frontier.lowest_elsewhere(frontier.pop()) == -3

"""What the tests of certificates share."""

import numpy as np

import vnnkit
from support import mlp, random_layers, runtime, text_v1


def query_of(text):
    return vnnkit.parse_query(text)


def errors(validation):
    return [finding.message for finding in validation.findings if finding.severity == "error"]


def certify(query, networks, folder, **options):
    """The file of an `unsat`, which `validate` has accepted."""
    path = folder / "proof.vnncert"
    verdict = vnnkit.verify(query, networks, proof=path, jobs=1, **options)
    assert verdict.answer == "unsat", verdict.meaning
    assert verdict.certificate == path, verdict.uncertified
    validation = vnnkit.validate(path, query, networks, safe_region=options.get("safe_region", False))
    assert (validation.verdict, validation.evidence, errors(validation)) == ("valid", "certificate", [])
    return path


def highest(network, inputs, radius=1.0, seed=0):
    """The highest first output that a hill climb on onnxruntime reaches in the box."""
    run, random = runtime(network), np.random.default_rng(seed)
    point = max(random.choice([-radius, 0, radius], (300, inputs)), key=lambda x: run(x).flat[0])
    best = run(point).flat[0]
    for step in range(1500):
        moves = random.normal(size=inputs) * (random.random(inputs) < 2 / inputs) * radius * 0.5 ** (step % 6)
        if (value := run(moved := np.clip(point + moves, -radius, radius)).flat[0]) > best:
            point, best = moved, value
    return float(best)


def neighbours(sizes, seed, activation="Relu", radius=1.0, gap=0.02):
    """A network, a query that asks for a little more than it seems to reach, and one that it does reach."""
    network = mlp(random_layers(sizes, seed), activation)
    top = highest(network, sizes[0], radius)
    texts = (
        text_v1(sizes[0], sizes[-1], f"(>= Y_0 {top + shift:.6f})", box=(-radius, radius)) for shift in (gap, -1e-4)
    )
    return network, *map(query_of, texts)

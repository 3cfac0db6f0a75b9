"""The question, in plain words."""

import math

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.conformance.benchmarks.question import Question
from vnnkit.conformance.benchmarks.samples import Samples

_MOST_NUMBERS_LISTED = 8
_DISTANCES = {
    math.inf: "no value differs from the sample's by more than r (the L∞ norm)",
    1: "the sizes of all differences from the sample add up to at most r (the L1 norm)",
    2: "its straight-line distance from the sample is at most r (the L2 norm)",
}


def listed(values: ArrayLike) -> str:
    numbers = np.ravel(np.asarray(values, float)).tolist()
    if len(numbers) > _MOST_NUMBERS_LISTED:
        return f"{len(numbers):,} numbers, from {min(numbers):.15g} to {max(numbers):.15g}"
    words = [f"{number:.15g}" for number in numbers]
    return words[0] if len(words) == 1 else f"({', '.join(words)})"


def what_is_near(question: Question) -> str:
    ball = question.ball
    sentence = f"An input is within the radius r of a sample if {_DISTANCES[ball.norm]}"
    if ball.clip is not None:
        sentence += f", and all its values lie between {ball.limits[0]:.15g} and {ball.limits[1]:.15g}"
    if np.any(ball.mean) or np.any(np.not_equal(ball.std, 1)):
        scaling = f"the mean {listed(ball.mean)} is subtracted, and the result is divided by {listed(ball.std)}"
        return f"{sentence}. Radii are in the samples' own units. Before the network sees an input, {scaling}."
    return f"{sentence}."


def what_must_hold(question: Question, data: Samples, has_classes: bool) -> str:
    """To follow "the network"."""
    lower, upper = question.within
    parts = []
    if has_classes:
        parts.append(
            "keeps the class that it gives the sample" if data.labels is None else "gives the sample's true class"
        )
    if question.deviation is not None:
        centre = "its value at the sample" if data.labels is None or has_classes else "the sample's true value"
        parts.append(f"keeps each output within {question.deviation:.15g} of {centre}")
    if lower is not None:
        parts.append(f"keeps its outputs at or above {listed(lower)}")
    if upper is not None:
        parts.append(f"keeps its outputs at or below {listed(upper)}")
    return " and ".join(parts)

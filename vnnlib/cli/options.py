"""Options that several commands share."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vnnkit.diagnostics import error
from vnnkit.files import PathLike, locate
from vnnkit.memory import USUAL_GIGABYTES
from vnnkit.verifier.control import METHODS

Arguments = argparse.Namespace
Parser = argparse.ArgumentParser

READING = ("output_tensor", "input_shape", "format", "model", "trust", "bare")


def command(commands: Any, name: str, handle: Callable[[Arguments], int]) -> Parser:
    """The handler's docstring is the help."""
    parser: Parser = commands.add_parser(
        name, help=(handle.__doc__ or "").partition("\n")[0], description=handle.__doc__
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(handle=handle)
    return parser


def seconds(text: str) -> float:
    if not 0 <= (value := float(text)) <= math.inf:
        raise ValueError
    return min(value, 1e9)


def count(text: str) -> int:
    if (value := int(text)) < 1:
        raise ValueError
    return value


def numbers(text: str) -> list[float]:
    """Separated by commas or spaces."""
    if not (values := [float(word) for word in re.split(r"[,\s]+", text.strip("[]() "))]):
        raise ValueError
    return values


def shape(text: str) -> tuple[int, ...]:
    return tuple(count(word) for word in re.split(r"[,x\s]+", text.strip("[](), ")))


def add_numbers(parser: Any, name: str, help: str) -> None:
    parser.add_argument(name, type=numbers, nargs="+", metavar="N", help=help)


def flat(lists: list[list[float]] | None) -> list[float] | None:
    return None if lists is None else [value for values in lists for value in values]


def add_networks(parser: Parser, required: bool = False) -> None:
    help = "a model of any format; give one for each network of the query, by name"
    parser.add_argument("--network", action="append", metavar="[NAME=]MODEL", required=required, help=help)
    add_reading(parser)


def add_reading(parser: Parser) -> None:
    group = parser.add_argument_group("reading a model")
    group.add_argument("--output-tensor", metavar="NAME", help="the output to keep, or a tensor to cut the graph at")
    group.add_argument("--input-shape", type=shape, metavar="1,3,32,32", help="with its batch axis")
    group.add_argument("--format", help="the model's format, where its name does not tell")
    group.add_argument("--model", metavar="FILE.py:Class", help="the class that a state dict belongs to")
    group.add_argument("--trust", action="store_true", help="let the file run code of its own")
    group.add_argument("--bare", action="store_true", help="of a .nnet file, only the layers, as VNN-COMP uses them")


def model_file(path: str, arguments: Arguments) -> PathLike:
    """The path, carrying the options of `add_reading` if any is set."""
    if not (settings := given(arguments, *READING)):
        return path
    from vnnkit.converters.source import ModelFile, Reading

    return ModelFile(path, Reading(**settings))


def networks(arguments: Arguments) -> dict[str, PathLike] | None:
    given: dict[str, PathLike] = {}
    for text in arguments.network or ():
        named = None if locate(text).exists() else re.fullmatch(r"(\w+)=(.+)", text, re.DOTALL)
        name, path = named.groups() if named else ("", text)
        if name in given:
            raise error(
                "networks", f"two models are given for `{name}`" if name else "several models need names: NAME=MODEL"
            )
        given[name] = model_file(str(Path(path).expanduser()), arguments)
    return given or None


def add_safe_region(parser: Any) -> None:
    help = "the query states what must hold: keep its conditions on inputs, and negate the rest"
    parser.add_argument("--safe-region", action="store_true", help=help)


def add_search(parser: Parser) -> None:
    parser.add_argument("--method", choices=METHODS, default="auto", help="auto, or stars with all, some or no splits")
    parser.add_argument("--no-attack", dest="attack", action="store_false", help="do not sample or follow gradients")
    add_safe_region(parser)
    add_jobs(parser)


def add_jobs(parser: Any) -> None:
    parser.add_argument("--jobs", type=count, metavar="N", help="cores to use (default: all)")


def add_memory(parser: Any) -> None:
    help = f"for our verifier on one instance (default: {USUAL_GIGABYTES:g})"
    parser.add_argument("--memory", type=float, default=USUAL_GIGABYTES, metavar="GB", help=help)


def add_samples(parser: Any, *names: str, required: bool = True) -> None:
    help = "an .npy, .npz, CSV or IDX file, with a sample a row"
    parser.add_argument(*names, "--samples", dest="samples", metavar="FILE", required=required, help=help)
    help = "each sample's class or, with --deviation, its true outputs"
    parser.add_argument("--labels", metavar="FILE", help=help)
    help = "the labels' column in the CSV file (default: one named label, class or target)"
    parser.add_argument("--label-column", metavar="COLUMN", help=help)


def add_ball(parser: Any, several: bool = False) -> None:
    if several:
        parser.add_argument("--epsilon", type=numbers, nargs="+", metavar="E", help="radii, in the samples' own units")
    else:
        parser.add_argument("--epsilon", type=float, metavar="E", help="the radius, in the sample's own units")
    parser.add_argument("--norm", choices=("inf", "1", "2"), help="how distance is measured (default: inf)")
    add_numbers(parser, "--clip", "the lowest and highest value that an element can have")
    add_numbers(parser, "--mean", "subtracted after clipping: one number, or one a channel")
    add_numbers(parser, "--std", "divides after that")


def ball_options(arguments: Arguments) -> dict[str, Any]:
    """All of `Ball` but its radius."""
    return {
        "clip": flat(arguments.clip),
        "mean": flat(arguments.mean) or 0.0,
        "std": flat(arguments.std) or 1.0,
        "norm": float(arguments.norm or "inf"),
    }


def ball(arguments: Arguments) -> Any:
    from vnnkit.conformance.benchmarks.balls import Ball

    if arguments.epsilon is None:
        raise error("bad-argument", "a sample needs --epsilon")
    return Ball(arguments.epsilon, **ball_options(arguments))


def add_goal(parser: Any) -> None:
    help = "outputs must stay this close to the labels or, without those, to the outputs at the sample"
    parser.add_argument("--deviation", type=float, metavar="D", help=help)
    add_numbers(parser, "--output-lower", "one number, or one for each output")
    add_numbers(parser, "--output-upper", "likewise")


def goal_options(arguments: Arguments) -> dict[str, Any]:
    return {"deviation": arguments.deviation, "within": (flat(arguments.output_lower), flat(arguments.output_upper))}


def given(arguments: Arguments, *names: str) -> dict[str, Any]:
    """The options among these that the user has set."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None and value is not False}

"""Options that several commands share."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vnnkit.diagnostics import error
from vnnkit.files import PathLike, locate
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


def add_jobs(parser: Parser) -> None:
    parser.add_argument("--jobs", type=count, metavar="N", help="cores to use (default: all)")


def add_ball(parser: Any) -> None:
    parser.add_argument("--epsilon", type=float, metavar="E", help="the L-infinity radius, in the sample's own units")
    add_numbers(parser, "--clip", "the lowest and highest value that an element can have")
    add_numbers(parser, "--mean", "subtracted after clipping: one number, or one a channel")
    add_numbers(parser, "--std", "divides after that")
    parser.add_argument("--deviation", type=float, metavar="D", help="outputs must stay this close to the sample's")


def ball(arguments: Arguments) -> Any:
    from vnnkit.conformance.benchmarks.properties import Ball

    clip = flat(arguments.clip)
    if arguments.epsilon is None or (clip and len(clip) != 2):
        raise error("bad-argument", "a sample needs --epsilon, and --clip takes two numbers")
    return Ball(arguments.epsilon, clip, flat(arguments.mean) or 0.0, flat(arguments.std) or 1.0)


def given(arguments: Arguments, *names: str) -> dict[str, Any]:
    """The options among these that the user has set."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None and value is not False}

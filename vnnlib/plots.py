"""Plots of reachable sets and of training, as files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from vnnkit.diagnostics import error, need
from vnnkit.files import PathLike, new_file, plain_name
from vnnkit.verifier.reach import ReachableSet
from vnnkit.witness.judge import CheckedWitness

_FORMATS = ("png", "svg", "pdf")
_BLUE, _RED, _ORANGE = "#2f7fc1", "#d1342f", "#e69f00"


def check_plot(path: PathLike) -> str:
    """The format. Raises, before any long work, if this plot could not be made."""
    need("matplotlib", "plot")
    if (suffix := plain_name(path).suffix[1:].lower()) not in _FORMATS:
        raise error("bad-argument", f"a plot's name ends in one of .{', .'.join(_FORMATS)}", path)
    return suffix


@contextmanager
def _axes(target: Any) -> Iterator[Any]:
    """The target is a path, or a binary stream for PNG."""
    format = "png" if hasattr(target, "write") else check_plot(target)
    figure = need("matplotlib.figure", "plot").Figure((7, 4.6), 130, layout="constrained")
    axes = figure.add_subplot()
    yield axes
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    if hasattr(target, "write"):
        figure.savefig(target, format=format)
        return
    with new_file(target) as partial:
        figure.savefig(partial, format=format)


def plot_reach(found: ReachableSet, target: Any, names: Sequence[str] | None = None, witness: CheckedWitness | None = None) -> None:
    """The set's projection on two variables, with the unsafe region and a witness."""
    chosen = found.axes(names)
    if not (polygons := found.polygons(chosen)):
        raise error("empty-region", "no input meets the conditions, so there is nothing to plot", severity="error")
    corners = np.concatenate(polygons)
    margin = 0.15 * np.where(np.ptp(corners, axis=0) > 0, np.ptp(corners, axis=0), 1)
    frame = np.array([corners.min(axis=0) - margin, corners.max(axis=0) + margin])
    with _axes(target) as axes:
        layers = [(found.unsafe_polygons(chosen, frame), "#f6d0cd", _RED, "unsafe")]
        layers.append((polygons, _BLUE, _BLUE, "reachable" if found.exact else "reachable, over-approximated"))
        for shapes, face, edge, label in layers:
            collection = need("matplotlib.collections", "plot").PolyCollection
            axes.add_collection(collection(shapes, facecolors=face, edgecolors=edge, linewidths=0.6, label=label, rasterized=len(shapes) > 2000))
        if witness is not None:
            point = np.concatenate([witness.values[tensor.name].ravel() for tensor in witness.query.numbered_tensors])
            axes.plot(*point[chosen], "o", color=_ORANGE, markeredgecolor="black", label="witness")
        axes.set(xlim=frame[:, 0], ylim=frame[:, 1])
        axes.set_xlabel(found.names[chosen[0]], parse_math=False)
        axes.set_ylabel(found.names[chosen[1]], parse_math=False)


def plot_losses(losses: Mapping[str, Sequence[float]], target: Any) -> None:
    with _axes(target) as axes:
        for (label, values), colour in zip(losses.items(), (_BLUE, _ORANGE), strict=False):
            axes.plot(range(1, len(values) + 1), values, ".-", color=colour, label=label)
        axes.set(xlabel="epoch", ylabel="loss", yscale="log")
        axes.xaxis.get_major_locator().set_params(integer=True)

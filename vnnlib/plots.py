"""Plots of reachable sets and of training, as files."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from vnnkit.diagnostics import error, need
from vnnkit.files import PathLike, new_file, plain_name
from vnnkit.verifier.stars.reach import ReachableSet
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
def _figure(target: Any, height: float) -> Iterator[Any]:
    """The target is a path, or a binary stream for a small PNG."""
    is_stream = hasattr(target, "write")
    format, scale = ("png", 0.7) if is_stream else (check_plot(target), 1.0)
    figure = need("matplotlib.figure", "plot").Figure((7 * scale, height * scale), 160, layout="constrained")
    yield figure
    with nullcontext(target) if is_stream else new_file(target) as destination:
        figure.savefig(destination, format=format)


@contextmanager
def _axes(target: Any) -> Iterator[Any]:
    with _figure(target, 4.6) as figure:
        axes = figure.add_subplot()
        yield axes
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=3, frameon=False)


def image_shape(shape: Sequence[int]) -> tuple[int, ...] | None:
    """The shape without its ones, if that looks like an image. A flat square of 16 by 16 or more does."""
    sizes = tuple(size for size in shape if size > 1)
    if len(sizes) == 1 and (side := math.isqrt(sizes[0])) ** 2 == sizes[0] >= 256:
        return side, side
    return sizes if (len(sizes) == 2 and min(sizes) > 4) or (len(sizes) == 3 and 3 in (sizes[0], sizes[2])) else None


def plot_witness(witness: Any, centre: Any, target: Any) -> None:
    """An image that violates a property, beside the centre of its region and their difference."""
    images = [np.reshape(each, image_shape(witness.shape) or ()) for each in (centre, witness, witness - centre)]
    images = [np.moveaxis(each, 0, -1) if each.ndim == 3 and each.shape[2] != 3 else each for each in images]
    least, most, reach = images[0].min(), images[0].max(), np.abs(images[2]).max()
    scaled = [(each - least) / (most - least or 1) for each in images[:2]] + [0.5 + images[2] / (2 * reach or 1)]
    with _figure(target, 2.7) as figure:
        for axes, image, title in zip(
            figure.subplots(1, 3), scaled, ("centre", "witness", f"difference, ±{reach:.2g}"), strict=True
        ):
            axes.imshow(image.clip(0, 1), cmap="gray", vmin=0, vmax=1)
            axes.set_title(title, fontsize=10)
            axes.set_axis_off()


def plot_reach(
    found: ReachableSet, target: Any, names: Sequence[str] | None = None, witness: CheckedWitness | None = None
) -> None:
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
            axes.add_collection(
                collection(
                    shapes, facecolors=face, edgecolors=edge, linewidths=0.6, label=label, rasterized=len(shapes) > 2000
                )
            )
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

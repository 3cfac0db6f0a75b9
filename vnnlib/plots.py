"""Plots of witnesses, of reachable sets and of training, as files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from vnnkit.diagnostics import error, need
from vnnkit.files import PathLike, new_file, plain_name
from vnnkit.query.tree import Array, Role, Tensor
from vnnkit.verifier.stars.reach import ReachableSet
from vnnkit.witness.judge import CheckedWitness
from vnnkit.witness.replay import PlacedInput, Replay

_FORMATS = ("png", "svg", "pdf")
_BLUE, _RED, _ORANGE = "#2f7fc1", "#d1342f", "#e69f00"
_PALE_BLUE, _GREY = "#c9dff2", "#b5bcc3"
_PANEL_HEIGHT = 2.6
_MOST_NAMED, _MOST_FULL_NAMES = 16, 6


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


def plot_counterexample(witness: Replay, target: Any) -> None:
    """Each input, as an image or as its place between its bounds, and below them the outputs."""
    inputs = list(witness.inputs())
    outputs = [tensor for tensor in witness.query.tensors if tensor.role is Role.OUTPUT]
    count = len(inputs) + len(outputs)
    with _figure(target, _PANEL_HEIGHT * count) as figure:
        panels = iter(figure.subfigures(count, 1, squeeze=False)[:, 0])
        for placed in inputs:
            if images := placed.images():
                _draw_images(next(panels), images)
            else:
                _draw_places(next(panels).add_subplot(), placed, witness.names(placed.tensor))
        for tensor in outputs:
            _draw_outputs(next(panels).add_subplot(), witness, tensor)


def _draw_images(panel: Any, images: Mapping[str, Array]) -> None:
    for axes, (title, image) in zip(panel.subplots(1, len(images), squeeze=False)[0], images.items(), strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.set(xticks=[], yticks=[])


def _draw_places(axes: Any, placed: PlacedInput, names: Sequence[str]) -> None:
    values, lower, upper = (each.ravel() for each in (placed.values, placed.lower, placed.upper))
    axes.spines[["top", "right"]].set_visible(False)
    if values.size > _MOST_NAMED:
        axes.fill_between(range(values.size), lower, upper, color=_PALE_BLUE, step="mid", label="allowed")
        axes.plot(values, color=_ORANGE, linewidth=1, drawstyle="steps-mid", label="witness")
        axes.set_xlabel(f"element of {placed.tensor.name}", parse_math=False)
        axes.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
        return
    # Inputs differ in their units, so each is drawn on a scale of its own.
    has_range = np.isfinite(upper - lower) & (upper > lower)
    shares = np.full(values.size, 0.5)
    shares[has_range] = (values - lower)[has_range] / (upper - lower)[has_range]
    rows = np.arange(values.size)
    axes.hlines(rows, 0, 1, color=_PALE_BLUE, linewidth=7)
    axes.plot(shares, rows, "o", color=_ORANGE, markeredgecolor="black")
    for row in rows:
        axes.text(-0.02, row, f"{lower[row]:.6g}", ha="right", va="center", fontsize=8)
        axes.text(1.02, row, f"{upper[row]:.6g}", ha="left", va="center", fontsize=8)
    axes.set_yticks(
        rows, [f"{name} = {value:.6g}" for name, value in zip(names, values, strict=True)], parse_math=False
    )
    axes.set(xticks=[], xlim=(-0.2, 1.2), ylim=(values.size - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0, labelsize=9)
    axes.set_title("each input, between its bounds", fontsize=10)


def _draw_outputs(axes: Any, witness: Replay, tensor: Tensor) -> None:
    values = witness.values[tensor.name].ravel().astype(float)
    ranking = next((each for each in witness.rankings if each.tensor == tensor.name), None)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(str(ranking or f"the output {tensor.name}"), fontsize=10, parse_math=False)
    heights = np.where(np.isfinite(values), values, 0)
    if values.size > _MOST_NAMED:
        axes.plot(heights, color=_BLUE, linewidth=1, drawstyle="steps-mid")
        return
    colours = [_GREY if ranking else _BLUE] * values.size
    if ranking is not None:
        if ranking.label is not None:
            colours[ranking.label] = _BLUE
        colours[ranking.winner] = _ORANGE
    bars = axes.bar(range(values.size), heights, color=colours)
    axes.bar_label(bars, [f"{value:.4g}" for value in values], fontsize=8, padding=2)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_xticks(
        range(values.size),
        range(values.size) if values.size > _MOST_FULL_NAMES else witness.names(tensor),
        parse_math=False,
    )
    axes.use_sticky_edges = False
    axes.margins(x=1 / values.size**2, y=0.18)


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

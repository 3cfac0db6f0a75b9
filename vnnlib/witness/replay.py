"""A run of a query's networks at one point, and what it shows a person."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vnnkit import markup
from vnnkit.query.analysis.region import plain_hull
from vnnkit.query.printer import element_names
from vnnkit.query.query import Query
from vnnkit.query.tree import Array, Role, Tensor
from vnnkit.witness.ranking import Ranking, rankings

_MOST_LISTED = 20


class PlacedInput(NamedTuple):
    """An input tensor, with the box around the query's region. All have the shape that the model takes."""

    tensor: Tensor
    values: Array
    lower: Array
    upper: Array

    def images(self) -> dict[str, Array]:
        """By their titles. There are none unless the input looks like an image."""
        if markup.image_shape(self.values.shape) is None or not np.isfinite(self.values).all():
            return {}
        if not np.isfinite(self.upper - self.lower).all():
            return {self.tensor.name: markup.pixels(self.values, self.values.min(), self.values.max())}
        centre, least, most = (self.lower + self.upper) / 2, self.lower.min(), self.upper.max()
        return {
            "centre of the region": markup.pixels(centre, least, most),
            "witness": markup.pixels(self.values, least, most),
            f"change, up to ±{np.abs(self.values - centre).max():.3g}": markup.change_pixels(self.values - centre),
        }


@dataclass(frozen=True)
class Replay:
    """`values` has every tensor in its declared shape, and `shapes` are those in the models."""

    query: Query = field(repr=False)
    values: Mapping[str, Array]
    shapes: Mapping[str, tuple[int, ...]] = field(repr=False)

    @cached_property
    def rankings(self) -> list[Ranking]:
        return rankings(self.query, self.values)

    @property
    def winner(self) -> int | None:
        """The class with the highest score, where the query compares the scores of an output."""
        return self.rankings[0].winner if self.rankings else None

    def inputs(self) -> Iterator[PlacedInput]:
        unbounded = np.full(self.query.input_count, np.inf)
        lower, upper = plain_hull(self.query) or (-unbounded, unbounded)
        for tensor in self.query.tensors:
            if tensor.role is Role.INPUT:
                arrays = (self.values[tensor.name].astype(float), lower[tensor.span], upper[tensor.span])
                yield PlacedInput(tensor, *(each.reshape(self.shapes[tensor.name]) for each in arrays))

    def names(self, tensor: Tensor) -> list[str]:
        """Of its elements, as the query writes them."""
        return list(element_names(tensor, self.query.generation))

    def _repr_html_(self) -> str:
        parts = [f"<p>{markup.text(ranking)}</p>" for ranking in self.rankings]
        for placed in self.inputs():
            if images := placed.images():
                parts.append(
                    markup.table(list(images), [[markup.picture(image, name) for name, image in images.items()]])
                )
            else:
                parts.append(
                    self._listed(placed.tensor, {"value": placed.values, "from": placed.lower, "to": placed.upper})
                )
        outputs = (tensor for tensor in self.query.tensors if tensor.role is Role.OUTPUT)
        return "".join([*parts, *(self._listed(tensor, {"value": self.values[tensor.name]}) for tensor in outputs)])

    def _listed(self, tensor: Tensor, columns: Mapping[str, Array]) -> str:
        shown = (array.ravel()[:_MOST_LISTED].astype(float).tolist() for array in columns.values())
        more = f"<p>and {tensor.size - _MOST_LISTED:,} more</p>" if tensor.size > _MOST_LISTED else ""
        return markup.table([tensor.role.value, *columns], zip(self.names(tensor), *shown, strict=False)) + more

"""The inputs that a bound ranges over: boxes, perhaps cut by a ball, and the least of a linear function on them.

On a ball `||s * (x - c)||_p <= r`, the least of `a @ x` is `a @ c - r * ||a / s||_q`, where q is the dual of p. With
a box as well, any price `t >= 0` on leaving the ball gives the bound

    min over the box of  a @ x + t * (sum(|s * (x - c)|^p) - r^p),

which is a sum over the inputs, and which is exact at the best price (Lagrangian duality).
"""

from dataclasses import dataclass, replace

import numpy as np

from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of

_NEWTON_STEPS = 4


@dataclass(frozen=True)
class NormBall:
    """`||scale * (x - centre)||_power <= radius`. Arrays are (inputs, 1), and a scale of zero leaves an input out."""

    power: int
    centre: Array
    scale: Array
    radius: float

    def take(self, inputs: Array) -> "NormBall":
        """Its projection on these inputs."""
        return replace(self, centre=self.centre[inputs], scale=self.scale[inputs])

    def box(self) -> tuple[Array, Array]:
        reach = self.radius / self.scale * (1 + gamma(0)) + gamma(0) * np.abs(self.centre) + TINY
        reach = np.where(self.scale > 0, reach, np.inf)
        return self.centre - reach, self.centre + reach


@dataclass(frozen=True)
class Domain:
    """`lower` and `upper` are (inputs, 1), or have a column for each linear function."""

    lower: Array
    upper: Array
    ball: NormBall | None = None

    def take(self, inputs: Array) -> "Domain":
        return Domain(self.lower[inputs], self.upper[inputs], self.ball and self.ball.take(inputs))

    def middle(self) -> Array:
        return self.lowest_point(np.zeros_like(self.lower))

    def least(self, weights: Array) -> Array:
        """A lower bound on `weights[:, j] @ x` for each column, up to the rounding of a sum of those products."""
        centre, radius = (self.lower + self.upper) / 2, (self.upper - self.lower) / 2
        on_box = dot(weights, centre) - dot(np.abs(weights), radius)
        if self.ball is None:
            return on_box
        ball, price = self.ball, self._price(self.ball, weights)
        point = self._priced_point(ball, weights, price)
        usage = (np.abs(ball.scale * (point - ball.centre)) ** ball.power).sum(axis=0)
        budget = ball.radius**ball.power
        # The point is only near the best one, which costs far less than this allowance for rounding.
        reach = ball.scale * (size_of(self.lower, self.upper) + np.abs(ball.centre))
        rounding = gamma(len(weights)) * price * (budget + (reach**ball.power).sum(axis=0))
        return np.asarray(np.fmax(on_box, dot(weights, point) + price * (usage - budget) - rounding))

    def lowest_point(self, weights: Array) -> Array:
        """For each column, about where that linear function is least: (inputs, columns)."""
        if self.ball is None:
            return np.where(weights > 0, self.lower, np.where(weights < 0, self.upper, (self.lower + self.upper) / 2))
        ball, price = self.ball, self._price(self.ball, weights)
        nearest = np.clip(ball.centre, self.lower, self.upper)
        # At the best price an L1 ball's last input may go either way, and takes what is left of the radius.
        inside, outside = (self._priced_point(ball, weights, price * factor) for factor in (1 + 1e-6, 1 - 1e-6))
        if ball.power == 1:
            used, wanted = (np.abs(ball.scale * (each - ball.centre)).sum(axis=0) for each in (inside, outside))
            inside = inside + np.clip(np.nan_to_num((ball.radius - used) / (wanted - used)), 0, 1) * (outside - inside)
        norm = np.linalg.norm(ball.scale * (inside - ball.centre), ball.power, axis=0)
        shrunk = nearest + (inside - nearest) * np.fmin(ball.radius / norm, 1)
        return np.where(ball.scale > 0, shrunk, inside)

    def _priced_point(self, ball: NormBall, weights: Array, price: Array) -> Array:
        """Where `weights * x + price * |scale * (x - centre)|^power` is least, for each input within its bounds."""
        if ball.power == 2:
            move = np.nan_to_num(-weights / (2 * price * ball.scale**2))
        else:
            move = np.where(np.abs(weights) > price * ball.scale, np.copysign(np.inf, -weights), 0)
        return np.asarray(np.clip(ball.centre + move, self.lower, self.upper))

    def _price(self, ball: NormBall, weights: Array) -> Array:
        """For each column, the price at which the best point about uses up the radius."""
        gains = np.where(ball.scale > 0, np.abs(weights) / ball.scale, 0)
        room = ball.scale * np.maximum(np.where(weights > 0, ball.centre - self.lower, self.upper - ball.centre), 0)
        if ball.power == 1:
            order = np.argsort(-gains, axis=0)
            is_spent = np.take_along_axis(room, order, axis=0).cumsum(axis=0) >= ball.radius
            return np.asarray(np.where(is_spent, np.take_along_axis(gains, order, axis=0), 0).max(axis=0, initial=0))
        # Each input moves by gain / (2 * price), until it meets its bound. Those that do leave more for the others.
        is_stopped = room == 0
        for _ in range(_NEWTON_STEPS):
            left = ball.radius**2 - np.where(is_stopped, room**2, 0).sum(axis=0)
            price = np.nan_to_num(np.sqrt(np.where(is_stopped, 0, gains**2).sum(axis=0) / left) / 2, posinf=0)
            is_stopped = gains >= 2 * price * room
        return price


def dot(weights: Array, values: Array) -> Array:
    """For each column of `weights`, its product with the same column of `values`, or with their only column."""
    return np.asarray(values[:, 0] @ weights if values.shape[1] == 1 else np.einsum("ij,ij->j", weights, values))

"""Where things go in the page's SVG charts. Positions run from 0 to 1 along an axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsep.evaluation.results import Results
from jaxsep.evaluation.statistics import mean
from jaxsep.tasks.plan import Condition
from jaxsep.tasks.scores import Metric

MAX_DOTS = 150


class Axis(NamedTuple):
    """A linear axis from `low` to `high`, with a tick every `step`.

    Examples:
        >>> axis = Axis.around(np.array([0.3, 7.2]))
        >>> axis, axis.place(2)
        (Axis(low=0.0, high=8.0, step=2.0), 0.25)
    """

    low: float
    high: float
    step: float

    @classmethod
    def around(cls, values: np.ndarray) -> "Axis":
        """The tightest axis with round ends and a few round steps."""
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        rough = max(high - low, 0.01) / 5
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first = math.floor(low / step)
        return cls(first * step, max(math.ceil(high / step), first + 1) * step, step)

    def place(self, value: float) -> float:
        return round(float((value - self.low) / (self.high - self.low)), 4)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = np.arange(self.low, self.high + self.step / 2, self.step)
        return [(self.place(value), f"{round(value, 6):zg}") for value in values]


class Strip(NamedTuple):
    """One system's box and dots."""

    quartiles: list[float]
    dots: list[tuple[float, float]]
    """A position, and an offset across the strip that keeps dots apart."""


class Distribution(NamedTuple):
    """A chart of one metric's spread over the mixtures."""

    metric: Metric
    axis: Axis
    strips: dict[int, Strip]
    """By system."""


class Curves(NamedTuple):
    """A line chart of one metric."""

    metric: Metric
    axis: Axis
    ticks: list[tuple[float, str]]
    lines: list[list[tuple[float, float]]]
    """By system."""
    across: str
    others: Sequence[tuple[str, float, float]] = ()
    """Labelled points that have no colour of their own."""


def distribution(results: Results, metric: Metric) -> Distribution | None:
    """The spread of `metric` over each system's `results`, or None if there is no score to show."""
    by_case = mean(results.select(metric), -1).reshape(len(results.systems), -1)
    if not metric.suits_input:
        by_case[0] = np.nan
    if np.isnan(by_case).all():
        return None
    axis, strips = Axis.around(by_case), {}
    for system, values in enumerate(by_case):
        if len(values := values[~np.isnan(values)]):
            dots = np.quantile(values, np.linspace(0, 1, min(len(values), MAX_DOTS)), method="nearest")
            offsets = np.random.default_rng(0).uniform(-1, 1, len(dots)).round(2) * (len(dots) > 10)
            quartiles = [axis.place(value) for value in np.quantile(values, [0.25, 0.5, 0.75])]
            strips[system] = Strip(quartiles, list(zip(map(axis.place, dots), offsets.tolist(), strict=True)))
    return Distribution(metric, axis, strips)


def curves(results: Results, metric: Metric, condition: Condition) -> Curves:
    """Each system's `results` for `metric` against the levels of a numeric `condition`."""
    levels = results.plan.conditions[condition]
    centres = np.array([results.centres(metric, **{condition.name: level}) for level in levels]).T
    across, axis = Axis(min(levels), max(levels), 1), Axis.around(centres)
    lines = [
        [(across.place(x), axis.place(y)) for x, y in zip(levels, line, strict=True) if not np.isnan(y)]
        for line in centres
    ]
    ticks = [(across.place(level), f"{level:g}") for level in levels]
    return Curves(metric, axis, ticks, lines, f"{condition.title}, {condition.unit}")

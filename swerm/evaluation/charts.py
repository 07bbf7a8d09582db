"""The geometry of the report's charts: axes that fit the data, and labels that do not overlap."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

WIDTH, HEIGHT = 360, 270
LEFT, TOP, BOTTOM = 54, 12, 226
MARGIN = 18
LABEL_ROOM = 86
"""To the right of a chart whose lines are labelled at their ends."""
LABEL_HEIGHT = 13
MOST_INTERVALS = 6

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    name: str
    low: float
    high: float
    ticks: dict[float, str]
    is_logarithmic: bool = False

    @classmethod
    def fitted(cls, name: str, values: Iterable[float], *, percent: bool = False) -> Self:
        """For values from 0 to 1. It runs between the round numbers that lie just outside them."""
        values = list(values)
        low, high = min(values), max(values)
        if high - low < 1e-6:
            low, high = max(low - 0.05, 0), min(high + 0.05, 1)
        step = _round_step((high - low) / MOST_INTERVALS)
        # Rounding keeps a value that lies on a tick from reaching for the next one.
        first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
        places = [number * step for number in range(first, last + 1)]
        ticks = {place: f"{100 * place:.6g}%" if percent else f"{place:.7g}" for place in places}
        return cls(name, places[0], places[-1], ticks)

    @classmethod
    def of_counts(cls, name: str, most: int) -> Self:
        """From 1 to `most`. A long one doubles at each tick, since most of a curve's rise is at its start."""
        if most <= 12:
            return cls(name, 1, most, {count: str(count) for count in range(1, most + 1)})
        doublings = math.ceil(math.log2(most) / (MOST_INTERVALS + 1))
        counts = [2**power for power in range(0, most.bit_length(), doublings) if 1.5 * 2**power < most]
        return cls(name, 1, most, {count: f"{count:,}" for count in [*counts, most]}, is_logarithmic=True)

    def share(self, value: float) -> float:
        """How far along the axis a value lies."""
        if self.is_logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


@dataclass(frozen=True)
class Line:
    label: str
    style: str
    """Its classes in the page's style sheet."""
    points: Sequence[Point]
    band: Sequence[Point] = ()
    """The outline of its interval."""
    dots: Sequence[float] = ()
    """The radius of a dot on each point."""


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    end_labels: dict[str, str] = field(default_factory=dict)
    """A short text for the end of a line, by the line's label."""

    width, height, left, top, bottom = WIDTH, HEIGHT, LEFT, TOP, BOTTOM

    @property
    def right(self) -> float:
        return WIDTH - (LABEL_ROOM if self.end_labels else MARGIN)

    def across(self, value: float) -> float:
        return round(LEFT + (self.right - LEFT) * self.x.share(value), 1)

    def down(self, value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * self.y.share(value), 1)

    def path(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.across(x)},{self.down(y)}" for x, y in points)

    def placed_labels(self) -> list[tuple[Line, str, float]]:
        """Each end label with its line and its height, as near to the line's end as the other labels allow."""
        lines = [line for line in self.lines if line.label in self.end_labels]
        lines.sort(key=lambda line: -line.points[-1][1])
        heights = [self.down(line.points[-1][1]) for line in lines]
        for at in range(1, len(heights)):
            heights[at] = max(heights[at], heights[at - 1] + LABEL_HEIGHT)
        lowest: float = BOTTOM
        for at in reversed(range(len(heights))):
            heights[at] = min(heights[at], lowest)
            lowest = heights[at] - LABEL_HEIGHT
        return [(line, self.end_labels[line.label], height) for line, height in zip(lines, heights, strict=True)]

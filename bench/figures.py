"""How `make bench` prints what it has measured, and judges it."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass
class Figure:
    title: str
    value: float
    unit: str
    under: float | None = None
    at_least: float | None = None
    note: str = ""


def median_of(
    title: str,
    values: Sequence[float],
    unit: str,
    *,
    under: float | None = None,
    at_least: float | None = None,
    note: str = "",
) -> Figure:
    spread = f"{min(values):.2f}-{max(values):.2f} in {len(values)}"
    note = f"{spread}; {note}" if note else spread
    return Figure(title, statistics.median(values), unit, under, at_least, note)


def speed_up(
    title: str, ours: Sequence[float], theirs: Sequence[float], at_least: float | None
) -> Figure:
    """The median of each turn's ratio, as the two sides of a turn ran together."""
    ratios = [peer / own for peer, own in zip(theirs, ours, strict=True)]
    own, peer = statistics.median(ours), statistics.median(theirs)
    note = f"{own:.4g} s against {peer:.4g}"
    return median_of(title, ratios, "x", at_least=at_least, note=note)


def report(figure: Figure) -> bool:
    """Prints a row; false if it misses its target."""
    met, target = True, ""
    if figure.under is not None:
        met, target = figure.value < figure.under, f"under {figure.under}"
    if figure.at_least is not None:
        met, target = figure.value >= figure.at_least, f"at least {figure.at_least}"
    verdict = f"{target} {'met' if met else 'MISSED'}" if target else ""
    row = f"{figure.title:46}{figure.value:8.2f} {figure.unit:5}{verdict:22}"
    print((row + figure.note).rstrip(), flush=True)
    return met


def report_all(figures: Iterable[Figure]) -> bool:
    verdicts = [report(figure) for figure in figures]  # every one, whatever they are
    return all(verdicts)

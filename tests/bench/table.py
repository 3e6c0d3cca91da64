"""Figures as Markdown tables."""

import statistics

from tests.bench.figures import percentile

_FEWEST_FOR_P99 = 100


def render(figures):
    ratios = [
        (each.measure, _summary(each.samples, each.unit), each.peer, *_peer_and_verdict(each))
        for each in figures
        if each.peer_samples
    ]
    absolutes = [
        (each.measure, _summary(each.samples, each.unit), _target(each))
        for each in figures
        if not each.peer_samples
    ]
    tables = (
        _table(("Measure", "podnic", "Beside", "Its figure", "Ratio", "Target"), ratios),
        _table(("Measure", "podnic", "Target"), absolutes),
    )
    return "\n".join(filter(None, tables))


def number(value):
    """Three significant digits, never an exponent."""
    return (
        f"{value:,.0f}"
        if abs(value) >= 100
        else f"{float(f'{value:.3g}'):f}".rstrip("0").rstrip(".")
    )


def _summary(samples, unit):
    """The median, then the quartiles and the tail."""
    median = f"{number(statistics.median(samples))} {unit}".strip()
    if len(samples) < 3:
        return median
    low, high, tail = (number(percentile(samples, share)) for share in (0.25, 0.75, 0.99))
    return (
        f"{median} ({low} to {high}, {'p99' if len(samples) >= _FEWEST_FOR_P99 else 'max'} {tail})"
    )


def _peer_and_verdict(figure):
    ratio = f"{figure.value:.2f}" if figure.value >= 0.1 else f"{figure.value:.3f}"
    return _summary(figure.peer_samples, figure.unit), f"**{ratio}**", _target(figure)


def _target(figure):
    if figure.met is None:
        return ""
    sign, bound = ("≥", figure.at_least) if figure.at_most is None else ("≤", figure.at_most)
    return f"{sign} {number(bound)}{'' if figure.met else ', **missed**'}"


def _table(heading, rows):
    lines = (heading, ("---",) * len(heading), *rows)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""

"""The time ratios as a bar chart in SVG, with the peer at 1."""

from html import escape

_ROW, _LABELS, _SCALE, _TOP = 22, 380, 280, 46
_LONGEST = 1.3
_COLOURS = {True: "#2a7f62", False: "#c0392b"}


def render(figures):
    shown = [each for each in figures if each.peer_samples and 0 < (each.at_most or 0) <= _LONGEST]
    width, height = _x(_LONGEST) + 50, _TOP + _ROW * len(shown) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(10, 18, "podnic's median over its peer's: shorter is faster, a tick is the target"),
        _text(_x(1), _TOP - 8, "peer", "middle"),
        _line(_x(1), _TOP - 4, height - 10, "#bbb"),
    ]
    for row, figure in enumerate(shown):
        parts += _bar(figure, _TOP + row * _ROW)
    return "\n".join([*parts, "</svg>\n"])


def _bar(figure, y):
    length = _x(min(figure.value, _LONGEST)) - _LABELS
    return [
        _text(_LABELS - 8, y + 13, figure.measure, "end"),
        f'<rect x="{_LABELS}" y="{y + 2}" width="{length}" height="14" '
        f'fill="{_COLOURS[figure.met]}"/>',
        _line(_x(figure.at_most), y, y + 18, "black"),
        _text(_x(_LONGEST) + 8, y + 13, f"{figure.value:.2f}"),
    ]


def _x(ratio):
    return round(_LABELS + ratio * _SCALE)


def _text(x, y, words, anchor="start"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def _line(x, top, bottom, colour):
    return f'<line x1="{x}" y1="{top}" x2="{x}" y2="{bottom}" stroke="{colour}"/>'

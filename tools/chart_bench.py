"""Draws the chart of docs/performance.md: `stockade bench --json | python tools/chart_bench.py`."""

import json
import sys
from typing import Any
from xml.sax.saxutils import escape

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 760, 250, 70, 56, 26
_OURS, _BASELINE, _STAGE = "#2f6f9f", "#7a7a7a", "#9cc3e0"
_STAGES = {
    "gateway_admit": "gateway: checks and enrols",
    "network": "network slot",
    "record": "audit record (with the slot)",
    "prepare": "guest: clock, entropy, name",
    "first_command": "first command",
}


def chart(report: dict[str, Any]) -> str:
    create = report["create"]
    rows = [
        ("Bare VMM", create["bare_ms"]["p50"], _BASELINE),
        ("Stockade", create["stockade_ms"]["p50"], _OURS),
        *((label, create["stage_ms"][stage], _STAGE) for stage, label in _STAGES.items()),
    ]
    scale, height = (
        (_WIDTH - _LEFT - _RIGHT) / max(value for _, value, _ in rows),
        _TOP + _ROW * len(rows) + 12,
    )
    title = escape(f"Create to first answer, medians ({report['machine']['boundary']})")
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" '
        f'aria-label="{title}" font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        f'<text x="12" y="28" font-size="16" font-weight="bold">{title}</text>',
    ]
    for number, (label, value, colour) in enumerate(rows):
        top, weight = _TOP + number * _ROW, "normal" if colour == _STAGE else "bold"
        parts += [
            f'<text x="{_LEFT - 10}" y="{top + 13}" text-anchor="end" font-weight="{weight}">{label}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{value * scale:.1f}" height="18" fill="{colour}"/>',
            f'<text x="{_LEFT + value * scale + 6:.1f}" y="{top + 13}">{value:.0f} ms</text>',
        ]
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(chart(json.load(sys.stdin)))

"""The results as a Markdown table, as JSON and as a chart."""

import json
import math
from html import escape

from harness.contest import Row, Score


def number(value: float) -> str:
    """Three significant digits."""
    value = float(f"{value:.3g}")
    if value >= 1e6:
        return f"{value / 1e6:.3g} M"
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def with_spread(score: Score) -> str:
    if len(score.values) == 1:
        return number(score.median)
    half_range = (max(score.values) - min(score.values)) / 2
    return f"{number(score.median)} ±{half_range / score.median:.0%}"


def targets(row: Row) -> dict[str, float]:
    """The lead that drover should have over some of the peers."""
    first = {next(iter(row.peers)): row.metric.lead} if row.metric.lead else {}
    return first | row.metric.other_leads


def beside(figure: str, target: str, *, met: bool) -> str:
    return f"{figure} ({target}{'' if met else ': **missed**'})"


def verdict(row: Row) -> str:
    """The leads that have a target, and that over the fastest peer."""
    parts = []
    if wanted := targets(row):
        leads = {name: row.lead_over(peer) for name, peer in row.peers.items()}
        for name, lead in leads.items():
            figure = f"{number(lead)}x{f' {name}' if len(leads) > 1 else ''}"
            if name in wanted:
                met = lead >= wanted[name] and min(leads.values()) > min(wanted[name], 1)
                parts.append(beside(figure, f"{wanted[name]}x", met=met))
            elif lead == min(leads.values()):
                parts.append(figure)
    if (target := row.metric.floor_share) and row.floor:
        share = row.lead_over(row.floor)
        parts.append(beside(f"{share:.0%} of floor", f"{target:.0%}", met=share >= target))
    if least := row.metric.least:
        median = row.drover.median
        parts.append(beside(f"{number(median)}x", f"{least}x", met=median >= least))
    return "; ".join(parts)


def table(rows: list[Row]) -> str:
    lines = [
        "| Case | Unit | drover | Peers | Floor | Lead (target) |",
        "|---|---|---|---|---|---|",
    ]
    for row in rows:
        peers = "; ".join(f"{name} {with_spread(peer)}" for name, peer in row.peers.items())
        floor = with_spread(row.floor) if row.floor else ""
        cells = (f"`{row.metric.name}`", row.metric.unit, with_spread(row.drover), peers, floor)
        lines.append(f"| {' | '.join(cells)} | {verdict(row)} |")
    return "\n".join(lines)


def details(row: Row) -> str:
    scores = {"drover": row.drover, **row.peers} | ({"floor": row.floor} if row.floor else {})
    return "\n".join(
        f"   {name:<15}{with_spread(score):>16} {row.metric.unit:<10} {score.setting}"
        for name, score in scores.items()
    )


def as_json(rows: list[Row]) -> str:
    records = [
        {
            "case": row.metric.name,
            "unit": row.metric.unit,
            "higher_is_better": row.metric.higher_is_better,
            "drover": row.drover.median,
            "peers": {name: peer.median for name, peer in row.peers.items()},
            "floor": row.floor.median if row.floor else None,
        }
        for row in rows
    ]
    return json.dumps(records, indent=2) + "\n"


def chart(rows: list[Row]) -> str:
    """A bar for drover's lead over each peer, on a logarithmic scale, with a tick at the target."""
    left, decade, pitch, top = 250, 165, 20, 40

    def x_of(lead: float) -> float:
        return left + decade * min(max(math.log10(lead), 0), 3)

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'

    marks, y = [], top
    for row in (row for row in rows if row.metric.lead):
        marks.append(text(10, y + 12, row.metric.name, 'font-weight="bold"'))
        for n, (name, peer) in enumerate(row.peers.items()):
            lead = row.lead_over(peer)
            end = x_of(lead)
            marks.append(text(left - 8, y + 12, name, 'text-anchor="end"'))
            fill = "#9db8d9" if n else "#2f66a8"
            marks.append(f'<path d="M{left} {y + 1}H{end:.0f}v14H{left}z" fill="{fill}"/>')
            if target := targets(row).get(name):
                tick = x_of(target)
                marks.append(
                    f'<path d="M{tick:.0f} {y - 1}v18" stroke="#e8710a" stroke-width="2"/>'
                )
                end = max(end, tick)
            marks.append(text(end + 6, y + 12, f"{number(lead)}\N{MULTIPLICATION SIGN}"))
            y += pitch
        y += pitch // 2
    axis = [
        f'<path d="M{x_of(lead):.0f} {top - 6}V{y}" stroke="#ddd"/>'
        + text(x_of(lead), y + 14, f"{lead}\N{MULTIPLICATION SIGN}", 'text-anchor="middle"')
        for lead in (1, 10, 100, 1000)
    ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="800" height="{y + 24}" '
            'font-family="sans-serif" font-size="12" fill="#222">',
            '<rect width="100%" height="100%" fill="white"/>',
            text(10, 20, "drover's lead over each peer; orange marks the target", 'font-size="14"'),
            *axis,
            *marks,
            "</svg>\n",
        ]
    )

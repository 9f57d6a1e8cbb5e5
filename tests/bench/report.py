"""The results as Markdown tables, and as a chart."""

from bench.egress import TUNNEL
from bench.speed import ENGINE, LOCAL, OURS, REX

COLOURS = {OURS: "#0b7a75", REX: "#8a8f98", ENGINE: "#c4c8ce", LOCAL: "#e3b23c", TUNNEL: "#7fb7b4"}


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def verdict(met, goal):
    return f"{goal}, {'met' if met else '**missed**'}"


def row_lines(row):
    def times(name):
        p50, p99 = (number(1000 * percentile(name)) for percentile in (row.p50, row.p99))
        return f"{p50} / {p99} ({len(row.times[name])})"

    first = f"{row.work} | {times(OURS)}"
    rivals = [name for name in row.times if name != OURS]
    for name in rivals:
        goal, ratio = row.goals.get(name), row.ratio(name)
        judged = verdict(ratio >= goal, f"{goal}x") if goal else ""
        yield f"| {first} | {name} | {times(name)} | {number(ratio)}x | {judged} |"
        first = " |"
    if not rivals:
        yield f"| {first} | | | | |"


def figure_line(figure):
    limit = figure.at_most
    judged = verdict(figure.value <= limit, f"at most {limit}") if limit else ""
    return f"| {figure.what} | {number(figure.value)} {figure.unit} | {judged} |"


def tables(rows, figures):
    lines = []
    if rows:
        lines += ["| Work | Sandgate, ms: p50 / p99 (runs) | Beside | The same | Ratio | Goal |"]
        lines += [
            "|---|--:|---|--:|--:|---|",
            *(line for row in rows for line in row_lines(row)),
            "",
        ]
    if figures:
        lines += ["| Measure | Value | Goal |", "|---|--:|---|", *map(figure_line, figures), ""]
    return "\n".join(lines)


def draw(rows, path):
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sandgate", "font.size": 9})
    rows = [row for row in rows if row.goals.keys() & COLOURS.keys()]
    chart = Figure(figsize=(8, 0.52 * len(rows) + 1), layout="constrained")
    axes = chart.subplots()
    top, middles = 0, []
    for row in rows:
        names = [name for name in COLOURS if name in row.times]
        middles.append(top + (len(names) - 1) / 2)
        for name in names:
            milliseconds = row.p50(name) * 1000
            bar = axes.barh(top, milliseconds, 0.9, color=COLOURS[name], label=name)
            axes.bar_label(bar, [number(milliseconds)], padding=3, fontsize=7.5)
            top += 1
        top += 0.8
    axes.set_yticks(middles, [row.work.replace("`", "") for row in rows])
    axes.set(xscale="log", xlabel="median milliseconds (log scale; shorter is better)")
    axes.set_xlim(left=0.1)
    axes.margins(x=0.12, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    handles = dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
    axes.legend(handles.values(), handles.keys(), frameon=False, loc="upper right")
    chart.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)

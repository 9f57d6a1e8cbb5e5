"""Times Sandgate beside its rivals, in one run and on one image, and checks every result."""

import argparse
import contextlib
import sys
import tempfile

from bench import (
    builds,
    cells,
    cpu,
    egress,
    evals,
    footprint,
    forks,
    history,
    http_json,
    report,
    speed,
)
from bench.measure import Row
from bench.stage import Stage
from harness.controller import Controllers
from harness.host import current_host

SECTIONS = {
    section.__name__: section
    for section in (
        speed.pool,
        *(speed.calls, speed.transfers, speed.bridge, speed.search, speed.creates, speed.callers),
        *(
            footprint.memory,
            footprint.unread,
            footprint.overshoot,
            footprint.crowd,
            speed.fleet,
            http_json.in_json,
        ),
        *(cells.cells, egress.secrets, forks.forks, builds.builds, evals.evals),
        history.history,
        cpu.cpu,
    )
}
# On an engine, `creates` times a pool.
DEFAULT = [name for name in SECTIONS if name != "pool"]

parser = argparse.ArgumentParser(
    prog="./tests/run bench --",
    description=__doc__,
    epilog="\n".join(f"{name:10} {section.__doc__}" for name, section in SECTIONS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("--only", nargs="+", choices=SECTIONS, default=DEFAULT, metavar="SECTION")
parser.add_argument("--chart", metavar="FILE", help="also draw the chart, as SVG or PNG")
options = parser.parse_args()

rows, figures = [], []
host = current_host()
for name in options.only:
    print(f"==> {name}", file=sys.stderr)
    # A stage for each section, so that none is timed beside what another left running.
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        stage = Stage(stack, host, stack.enter_context(Controllers(host, directory)))
        for result in SECTIONS[name](stage):
            is_row = isinstance(result, Row)
            (rows if is_row else figures).append(result)
            lines = report.row_lines(result) if is_row else [report.figure_line(result)]
            print(*lines, sep="\n", file=sys.stderr)
print(report.tables(rows, figures))
if options.chart:
    report.draw(rows, options.chart)

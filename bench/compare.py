"""Times sinkflow beside its peers, and prints Markdown tables."""

import argparse
import re
import tempfile
import warnings
from pathlib import Path

import files
import flows
import networks
import posteriors
import transport
from measure import Row, Setup

TABLES = {
    "Sinkhorn": transport.HEADLINE,
    "Flows": flows.HEADLINE,
    "Networks": networks.COMPARISONS,
    "Other Sinkhorn problems": transport.OTHERS,
    "Other flows": flows.OTHERS,
    "Formulas": posteriors.COMPARISONS,
    "Files and start-up": files.COMPARISONS,
}


def format_figure(x: float) -> str:
    return f"{x:,.0f}" if x >= 100 else f"{x:.3g}"


def format_row(row: Row) -> str:
    cells = [row.task, format_figure(row.ours), "none", "", ""]
    if row.peers:
        peer = min(row.peers, key=lambda name: row.peers[name])
        ratio = row.peers[peer] / row.ours
        cells[2:] = [peer, format_figure(row.peers[peer]), f"{ratio:.1f}×"]
    return "| " + " | ".join([*cells, row.note]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only where 'table/workload' matches this")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true", help="time only sinkflow")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for title, comparisons in TABLES.items():
        chosen = {name: c for name, c in comparisons.items() if re.search(args.pattern, f"{title}/{name}")}
        if chosen:
            print(f"\n### {title}\n\n| Task | ms | Fastest peer | Its ms | Ratio | Check |")
            print("|---|--:|---|--:|--:|---|")
        for name, compare in chosen.items():
            with tempfile.TemporaryDirectory() as directory:
                for row in compare(name, Setup(args.seed, Path(directory), not args.no_peers)):
                    print(format_row(row), flush=True)


if __name__ == "__main__":
    main()

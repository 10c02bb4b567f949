"""Whole commands: start-up, and reading and writing large CSV files."""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd

from measure import Comparisons, Row, Setup, measure_median_ms, run, train

ROWS, COLUMNS = 1_000_000, 10

DISTANCE = """
import sys, numpy, ot
x, y = (numpy.loadtxt(name, delimiter=",", skiprows=1) for name in sys.argv[1:])
print(ot.bregman.empirical_sinkhorn_divergence(x, y, 1.0))
"""


def table(rows: int, seed: int) -> pd.DataFrame:
    values = np.random.default_rng(seed).normal(size=(rows, COLUMNS)).astype(np.float32)
    return pd.DataFrame(values, columns=[f"c{i}" for i in range(COLUMNS)])


def start_up(name: str, setup: Setup) -> Iterator[Row]:
    x, y = setup.directory / "x.csv", setup.directory / "y.csv"
    table(100, setup.seed).to_csv(x, index=False)
    table(100, setup.seed + 1).to_csv(y, index=False)
    ms = measure_median_ms(lambda: run("sinkflow", "distance", x, y, "--epsilon", 1))
    peers = {"POT": measure_median_ms(lambda: run(sys.executable, "-c", DISTANCE, x, y))} if setup.peers else {}
    yield Row(f"{name}: `distance` on 100 points", ms, peers)


def csv(name: str, setup: Setup) -> Iterator[Row]:
    """Our commands also run a one-layer flow and write a result. pandas only reads, or only writes."""
    frame, file, out = table(ROWS, setup.seed), setup.directory / "rows.csv", setup.directory / "out.csv"
    frame[:1000].to_csv(file, index=False)
    model = {"kind": "realnvp", "layers": 1, "hidden": [8]}
    directory, _ = train(setup.directory, {"data": {"file": file}, "model": model, "loss": {"kind": "likelihood"}}, 10)
    frame.to_csv(file, index=False)
    size = f"{ROWS:,} × {COLUMNS} {name}"

    ms = measure_median_ms(lambda: run("sinkflow", "score", directory, file, "-o", out))
    peers = {"pandas `read_csv`": measure_median_ms(lambda: pd.read_csv(file))} if setup.peers else {}
    yield Row(f"`score` on a {size}", ms, peers)

    ms = measure_median_ms(lambda: run("sinkflow", "sample", directory, "-n", ROWS, "-o", out))
    peers = {"pandas `to_csv`": measure_median_ms(lambda: frame.to_csv(out, index=False))} if setup.peers else {}
    yield Row(f"`sample` to a {size}", ms, peers)


COMPARISONS: Comparisons = {"start-up": start_up, "CSV": csv}

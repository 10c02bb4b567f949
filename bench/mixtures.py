"""Fits random Gaussian mixtures with `sinkflow train`, and checks the mode weights of `sinkflow sample`.

A mixture has 1 to 10 dimensions and 2 to 4 components with weights from 0.1. Widths differ up to tenfold.
Each pair of components is 4 to 50 standard deviations of the wider one apart. sinkflow must be on PATH.
"""

import argparse
import functools
import itertools
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from measure import run

WEIGHT_TOLERANCE = 0.03
DRAW_COUNT = 20_000


@dataclass(frozen=True)
class Mixture:
    weights: np.ndarray
    means: np.ndarray  # (components, dimensions), like sds
    sds: np.ndarray

    def format_term(self, hide_components: bool) -> str:
        components = [
            f"log({weight}) + sum(normal(x, {mean.tolist()}, {sd.tolist()}))"
            for weight, mean, sd in zip(self.weights, self.means, self.sds, strict=True)
        ]
        template = "{0} + softplus({1} - ({0}))" if hide_components else "logaddexp({0}, {1})"
        return functools.reduce(template.format, components)

    def measure_draws(self, draws: np.ndarray) -> tuple[float, int]:
        """Returns the largest error of a weight, and the number of draws far from every component."""
        squared_distances = (((draws[:, None] - self.means) / self.sds) ** 2).sum(axis=2)
        joint = np.log(self.weights) - np.log(self.sds).sum(axis=1) - squared_distances / 2
        responsibilities = np.exp(joint - np.logaddexp.reduce(joint, axis=1, keepdims=True))
        stray_count = (np.sqrt(squared_distances.min(axis=1)) > np.sqrt(draws.shape[1]) + 6).sum()
        return float(np.abs(responsibilities.mean(axis=0) - self.weights).max()), int(stray_count)


def generate_mixture(rng: np.random.Generator) -> Mixture:
    dimensions, count = int(rng.integers(1, 11)), int(rng.integers(2, 5))
    weights = 0.1 + (1 - 0.1 * count) * rng.dirichlet(np.ones(count))
    widths = 10 ** rng.uniform(0, 1, count)
    while True:
        means = rng.normal(size=(count, dimensions)) * widths.max() * rng.uniform(2, 35) / np.sqrt(dimensions)
        pairs = itertools.combinations(range(count), 2)
        if all(4 <= np.linalg.norm(means[i] - means[j]) / max(widths[i], widths[j]) <= 50 for i, j in pairs):
            break
    units, origin = 10 ** rng.uniform(-2, 1, dimensions), 100 * rng.normal(size=dimensions)
    return Mixture(weights, (origin + means) * units, widths[:, None] * units)


def fit_mixture(mixture: Mixture, hide_components: bool, overrides: list[str]) -> tuple[str, np.ndarray]:
    """Returns the verdict and the draws."""
    parameters = [{"name": "x", "size": mixture.means.shape[1]}]
    loss = {"kind": "elbo", "parameters": parameters, "log_density": [mixture.format_term(hide_components)]}
    with tempfile.TemporaryDirectory() as directory:
        config, output = Path(directory, "mixture.yaml"), Path(directory, "run")
        config.write_text(json.dumps({"loss": loss}))
        run("sinkflow", "train", config, "--out", output, *(f"--set={override}" for override in overrides))
        verdict = json.loads((output / "report.json").read_text())["posterior"]["verdict"]
        lines = run("sinkflow", "sample", output, "-n", DRAW_COUNT).splitlines()
    return verdict, np.loadtxt(lines, delimiter=",", skiprows=1, ndmin=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hide-components", action="store_true", help="write the mixture without logaddexp")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="passed to sinkflow train")
    args = parser.parse_args()
    correct_count = good_count = wrong_good_count = total_stray_count = 0
    for index in range(args.count):
        mixture = generate_mixture(np.random.default_rng([args.seed, index]))
        verdict, draws = fit_mixture(mixture, args.hide_components, args.set)
        error, stray_count = mixture.measure_draws(draws)
        print(f"{index}: shape {mixture.means.shape}, weight error {error:.3f}, {verdict}", flush=True)
        correct_count += error <= WEIGHT_TOLERANCE
        good_count += verdict == "good"
        wrong_good_count += error > WEIGHT_TOLERANCE and verdict == "good"
        total_stray_count += stray_count
    print(f"weights within {WEIGHT_TOLERANCE}: {correct_count} of {args.count}")
    print(f"called good: {good_count}; wrong and called good: {wrong_good_count}; stray draws: {total_stray_count}")


if __name__ == "__main__":
    main()

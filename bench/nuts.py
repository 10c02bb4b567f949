"""Compares `sinkflow train` with NumPyro's NUTS on simulated GARCH, ARMA and item-response data.

Ours is the whole command with default settings. NumPyro runs four chains of 1,000 warm-up iterations and
--draws draws in float64, one chain per core, and its time includes compilation but not imports.
sinkflow must be on PATH.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

from measure import run

CHAIN_COUNT = 4


@dataclass(frozen=True)
class Workload:
    columns: dict[str, Any]
    loss: dict[str, Any]
    model: Callable[[], None]  # the same posterior in NumPyro


def build_garch(rng: np.random.Generator) -> Workload:
    y, variance = np.zeros(1000), 1.0
    for t in range(len(y)):
        y[t] = 0.5 + np.sqrt(variance) * rng.normal()
        variance = 0.2 + 0.25 * (y[t] - 0.5) ** 2 + 0.6 * variance

    def model() -> None:
        mu, omega = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("omega", dist.HalfNormal(2))
        alpha, beta = numpyro.sample("alpha", dist.Uniform()), numpyro.sample("beta", dist.Uniform())
        _, variances = jax.lax.scan(lambda h, x: (omega + alpha * (x - mu) ** 2 + beta * h, h), 1.0, jnp.asarray(y))
        numpyro.sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)

    unit = {"lower": 0, "upper": 1}
    loss = {
        "parameters": [
            {"name": "mu"},
            {"name": "omega", "lower": 0},
            {"name": "alpha", **unit},
            {"name": "beta", **unit},
        ],
        "definitions": ["variance = recurrence(lag(omega + alpha*(y - mu)^2, 1), beta)"],
        "log_density": ["normal(mu, 0, 5) + half_normal(omega, 2)", "normal(y, mu, sqrt(variance))"],
    }
    return Workload({"y": y}, loss, model)


def build_arma(rng: np.random.Generator) -> Workload:
    y, noise = np.zeros(1000), 0.5 * rng.normal(size=1000)
    y[0] = 1 + noise[0]
    for t in range(1, len(y)):
        y[t] = 0.3 + 0.7 * y[t - 1] + 0.3 * noise[t - 1] + noise[t]

    def model() -> None:
        mu, sigma = numpyro.sample("mu", dist.Normal(0, 10)), numpyro.sample("sigma", dist.HalfCauchy(2.5))
        phi, theta = numpyro.sample("phi", dist.Uniform(-1, 1)), numpyro.sample("theta", dist.Uniform(-1, 1))
        residuals = y - mu - phi * jnp.concatenate([jnp.reshape(mu, 1), y[:-1]])
        _, errors = jax.lax.scan(lambda e, x: (x - theta * e, x - theta * e), 0.0, residuals)
        numpyro.factor("y", dist.Normal(0, sigma).log_prob(errors).sum())

    unit = {"lower": -1, "upper": 1}
    loss = {
        "parameters": [
            {"name": "mu"},
            {"name": "sigma", "lower": 0},
            {"name": "phi", **unit},
            {"name": "theta", **unit},
        ],
        "definitions": ["error = recurrence(y - mu - phi*lag(y, mu), -theta)"],
        "log_density": ["normal(mu, 0, 10) + half_cauchy(sigma, 2.5)", "normal(error, 0, sigma)"],
    }
    return Workload({"y": y}, loss, model)


def build_item_response(rng: np.random.Generator) -> Workload:
    """A two-parameter logistic model of 100 persons and 20 items, with 144 unknowns."""
    person, item = np.divmod(np.arange(2000), 20)
    logits = rng.lognormal(0, 0.4, 20)[item] * (rng.normal(size=100)[person] - rng.normal(size=20)[item])
    y = (logits + rng.logistic(size=2000) > 0).astype(int)

    def model() -> None:
        mu_a, mu_b = numpyro.sample("mu_a", dist.Normal(0, 1)), numpyro.sample("mu_b", dist.Normal(0, 2))
        sd_a, sd_b = numpyro.sample("sd_a", dist.HalfNormal(1)), numpyro.sample("sd_b", dist.HalfNormal(2))
        z = numpyro.sample("z", dist.Normal(jnp.zeros(20)))
        b = numpyro.sample("b", dist.Normal(jnp.full(20, mu_b), sd_b))
        theta = numpyro.sample("theta", dist.Normal(jnp.zeros(100)))
        numpyro.sample("y", dist.Bernoulli(logits=jnp.exp(mu_a + sd_a * z)[item] * (theta[person] - b[item])), obs=y)

    scalars = [{"name": "mu_a"}, {"name": "mu_b"}, {"name": "sd_a", "lower": 0}, {"name": "sd_b", "lower": 0}]
    loss = {
        "parameters": [*scalars, {"name": "z", "size": 20}, {"name": "b", "size": 20}, {"name": "theta", "size": 100}],
        "log_density": [
            "normal(mu_a, 0, 1) + normal(mu_b, 0, 2) + half_normal(sd_a, 1) + half_normal(sd_b, 2)",
            "normal(z, 0, 1) + normal(b, mu_b, sd_b)",
            "normal(theta, 0, 1)",
            "bernoulli_logit(y, exp(mu_a + sd_a*z)[item]*(theta[person] - b[item]))",
        ],
    }
    return Workload({"person": person + 1, "item": item + 1, "y": y}, loss, model)


WORKLOADS = {"garch": build_garch, "arma": build_arma, "item_response": build_item_response}


def run_sinkflow(workload: Workload, directory: Path) -> tuple[dict[str, Any], float]:
    """Returns the posterior section of report.json, and the seconds taken."""
    rows, header = np.column_stack(list(workload.columns.values())), ",".join(workload.columns)
    np.savetxt(directory / "table.csv", rows, fmt="%.17g", delimiter=",", header=header, comments="")
    config = directory / "model.yaml"
    config.write_text(json.dumps({"data": {"file": "table.csv"}, "loss": {"kind": "elbo", **workload.loss}}))
    start = time.perf_counter()
    run("sinkflow", "train", config, "--out", directory / "run")
    seconds = time.perf_counter() - start
    return json.loads((directory / "run" / "report.json").read_text())["posterior"], seconds


def run_nuts(workload: Workload, draw_count: int, seed: int) -> tuple[Any, float]:
    """Returns the draws, with a column for each of our parameters, and the seconds taken."""
    start = time.perf_counter()
    kernel = NUTS(workload.model)
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=draw_count, num_chains=CHAIN_COUNT, progress_bar=False)
    mcmc.run(jax.random.key(seed))
    samples = mcmc.get_samples()
    draws = np.column_stack([np.asarray(samples[parameter["name"]]) for parameter in workload.loss["parameters"]])
    return draws, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=" ".join(WORKLOADS))
    parser.add_argument("--draws", type=int, default=5000, help="for each of NumPyro's chains")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    numpyro.set_host_device_count(CHAIN_COUNT)
    numpyro.enable_x64()
    print("| Model | Error of means, in sd | Error of sds | Draws | Verdict | Seconds | NumPyro's seconds |")
    print("|---|--:|--:|---|---|--:|--:|")
    for name in args.workloads:
        workload = WORKLOADS[name](np.random.default_rng(args.seed))
        with tempfile.TemporaryDirectory() as directory:
            report, seconds = run_sinkflow(workload, Path(directory))
        draws, peer_seconds = run_nuts(workload, args.draws, args.seed)
        means, sds = np.array([(row["mean"], row["sd"]) for row in report["parameters"]]).T
        peer_sds = draws.std(axis=0)
        mean_error = np.abs((means - draws.mean(axis=0)) / peer_sds).max()
        sd_error = np.abs(sds / peer_sds - 1).max()
        accuracy = f"{mean_error:.3f} | {sd_error:.1%} | {report['source']} | {report['verdict']}"
        print(f"| {name} | {accuracy} | {seconds:.1f} | {peer_seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()

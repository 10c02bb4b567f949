"""A step of variational inference on a formula, beside NumPyro with the same inverse autoregressive flow.

Neither side validates. NumPyro runs its steps inside one compiled loop.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import SVI, Trace_ELBO, autoguide

from measure import Comparisons, Row, Setup, measure_median_ms, measure_step_ms

DRAWS, LAYERS, HIDDEN = 32, 3, [32, 32]


@dataclass(frozen=True)
class Workload:
    """A regression with an effect for each group."""

    rows: int
    groups: int
    binary: bool

    def table(self, seed: int) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        x, group = rng.normal(size=self.rows), np.arange(self.rows) % self.groups
        y = 0.5 * x + 0.3 * rng.normal(size=self.groups)[group] + rng.logistic(size=self.rows)
        return pd.DataFrame({"x": x, "group": group + 1, "y": (y > 0).astype(int) if self.binary else y})

    def config(self) -> dict[str, Any]:
        mean = "a + b*x + tau*eta[group]"
        parameters = [{"name": "a"}, {"name": "b"}, {"name": "tau", "lower": 0}, {"name": "eta", "size": self.groups}]
        terms = [
            "normal(a, 0, 5) + normal(b, 0, 5) + half_cauchy(tau, 1)",
            "normal(eta, 0, 1)",
            f"bernoulli_logit(y, {mean})" if self.binary else f"normal(y, {mean}, 2)",
        ]
        return {
            "precision": "float32",
            "data": {"file": "table.csv"},
            "model": {"kind": "iaf", "layers": LAYERS, "hidden": HIDDEN},
            "loss": {"kind": "elbo", "parameters": parameters, "log_density": terms, "sticking_the_landing": False},
            "train": {"batch_size": DRAWS, "validate_every": 10**9},
        }

    def numpyro_ms(self, table: pd.DataFrame) -> float:
        x, group, y = (jnp.asarray(table[name].to_numpy()) for name in table)

        def model() -> None:
            a, b = numpyro.sample("a", dist.Normal(0, 5)), numpyro.sample("b", dist.Normal(0, 5))
            tau = numpyro.sample("tau", dist.HalfCauchy(1))
            mean = a + b * x + tau * numpyro.sample("eta", dist.Normal(jnp.zeros(self.groups), 1))[group - 1]
            numpyro.sample("y", dist.Bernoulli(logits=mean) if self.binary else dist.Normal(mean, 2), obs=y)

        guide = autoguide.AutoIAFNormal(model, num_flows=LAYERS, hidden_dims=HIDDEN)
        svi = SVI(model, guide, numpyro.optim.Adam(1e-3), Trace_ELBO(DRAWS))
        state, steps = svi.init(jax.random.key(0)), 200
        loop = jax.jit(lambda state: jax.lax.scan(lambda state, _: svi.update(state), state, length=steps))
        return measure_median_ms(lambda: jax.block_until_ready(loop(state))) / steps

    def __call__(self, name: str, setup: Setup) -> Iterator[Row]:
        table = self.table(setup.seed)
        table.to_csv(setup.directory / "table.csv", index=False)
        ms = measure_step_ms(setup.directory, self.config())[1]
        peers = {"NumPyro": self.numpyro_ms(table)} if setup.peers else {}
        yield Row(f"{name}, {self.rows:,} rows in {self.groups} groups, step", ms, peers)


COMPARISONS: Comparisons = {
    "small normal model": Workload(8, 8, binary=False),
    "normal regression": Workload(500, 20, binary=False),
    "logistic regression": Workload(3000, 12, binary=True),
}

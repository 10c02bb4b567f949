"""The Sinkhorn loss and its gradient in x, beside POT and OTT-JAX.

Every call starts cold and stops at a marginal L1 error of 1e-3. A time counts only if the value is
within 0.1% and the gradient within 2% of a float64 solve at 1e-7. That solve is ours, so the peers'
passing the check is also a check of us.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import ot
from ott.geometry import costs
from ott.geometry.pointcloud import PointCloud
from ott.solvers import linear
from ott.solvers.linear.acceleration import Momentum
from ott.tools.sinkhorn_divergence import sinkhorn_divergence

from measure import Comparisons, Row, Setup, measure_median_ms, run_go_task

TOLERANCE = 1e-3
Answer = tuple[Any, Any]  # value and gradient


@dataclass(frozen=True)
class Workload:
    n: int
    m: int
    dim: int
    epsilon_fraction: float  # epsilon over the mean cost
    double: bool = False
    cost: str = "squared_euclidean"
    value: str = "divergence"
    rho: float = 0
    items: int = 0  # the size of a batch of problems
    iterations: int = 0  # a fixed count, differentiated by unrolling
    storage: str = ""

    def clouds(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """A Gaussian and a mixture of five."""
        rng = np.random.default_rng(self.n + self.dim + seed)
        batch = (self.items,) if self.items else ()
        centres = 1.5 * rng.normal(size=(5, self.dim))
        y = centres[rng.integers(5, size=(*batch, self.m))] + 0.5 * rng.normal(size=(*batch, self.m, self.dim))
        x = rng.normal(size=(*batch, self.n, self.dim))
        dtype = np.float64 if self.double else np.float32
        return x.astype(dtype), y.astype(dtype)

    def __call__(self, name: str, setup: Setup) -> Iterator[Row]:
        x, y = self.clouds(setup.seed)
        metric = self.cost.replace("squared_", "sq")
        flat = [cloud.reshape(-1, self.dim)[:4096].astype(float) for cloud in (x, y)]
        epsilon = self.epsilon_fraction * float(ot.dist(*flat, metric=metric).mean())
        np.save(setup.directory / "x.npy", x.astype(float))
        np.save(setup.directory / "y.npy", y.astype(float))
        task = {**vars(self), "task": "sinkhorn", "directory": setup.directory, "epsilon": epsilon}
        expected = run_go_task(**{**task, "double": True, "tolerance": 1e-7, "once": True})
        actual = run_go_task(**task, tolerance=TOLERANCE)

        def error(value: Any, gradient: Any) -> float:
            """The relative error of the gradient, or infinity for a wrong value."""
            distance = np.linalg.norm(np.ravel(gradient) - expected["gradient"]) / np.linalg.norm(expected["gradient"])
            return float(distance) if abs(value - expected["value"]) < 1e-3 * expected["value"] else np.inf

        gradient_error = error(actual["value"], actual["gradient"])
        if not gradient_error < 0.02:
            raise AssertionError(f"{name}: our gradient is off by {gradient_error}")
        peers, inaccurate = {}, {}
        with jax.enable_x64(self.double):
            for peer, call in self.peers(x, y, epsilon).items() if setup.peers else ():
                if error(*call()) < 0.02:
                    peers[peer] = measure_median_ms(call)
                elif not peers:
                    inaccurate[peer + " (inaccurate)"] = call
            peers = peers or {peer: measure_median_ms(call) for peer, call in inaccurate.items()}
        size = (
            f"{self.items} of " * bool(self.items) + f"{self.n:,} × {self.m:,} × {self.dim}, ε {self.epsilon_fraction}"
        )
        yield Row(f"{name}: {size}", actual["ms"], peers, f"gradient within {max(gradient_error, 1e-4):.2%}")

    def peers(self, x: np.ndarray, y: np.ndarray, epsilon: float) -> dict[str, Callable[[], Answer]]:
        calls = {"OTT-JAX": self.ott(x, y, epsilon)}
        if not self.iterations:
            calls["OTT-JAX, momentum"] = self.ott(x, y, epsilon, momentum=Momentum(start=20))
        if self.epsilon_fraction >= 0.02 or self.double:  # else its float32 kernel underflows, and it never stops
            calls["OTT-JAX, kernel mode"] = self.ott(x, y, epsilon, lse_mode=False)
        if (self.cost, self.value, self.rho, self.items) == ("squared_euclidean", "divergence", 0, 0):
            calls["POT"] = partial(pot, x, y, epsilon)
            calls["POT, float64"] = partial(pot, x.astype(float), y.astype(float), epsilon)
        return calls

    def ott(self, x: np.ndarray, y: np.ndarray, epsilon: float, **solver: Any) -> Callable[[], Answer]:
        cost = {"squared_euclidean": costs.SqEuclidean, "euclidean": costs.Euclidean, "cosine": costs.Cosine}
        geometry = {"epsilon": epsilon, "cost_fn": cost[self.cost]()}
        solver |= {"threshold": TOLERANCE, "max_iterations": 20_000}
        if self.rho:
            solver["tau_a"] = solver["tau_b"] = self.rho / (self.rho + epsilon)
        if self.iterations:
            solver |= {"min_iterations": self.iterations, "max_iterations": self.iterations, "implicit_diff": None}

        def one(p: jax.Array, q: jax.Array) -> jax.Array:
            if self.value == "transport":
                return linear.solve(PointCloud(p, q, **geometry), **solver).primal_cost
            return sinkhorn_divergence(PointCloud, p, q, **geometry, solve_kwargs=solver)[0]

        value = (lambda p, q: jax.vmap(one)(p, q).sum()) if self.items else one
        run, p, q = jax.jit(jax.value_and_grad(value)), jax.device_put(x), jax.device_put(y)
        return lambda: jax.block_until_ready(run(p, q))


def pot(x: np.ndarray, y: np.ndarray, epsilon: float) -> Answer:
    def solve_term(p: np.ndarray, q: np.ndarray) -> tuple[float, np.ndarray]:
        a, b = (np.full(len(cloud), 1 / len(cloud), x.dtype) for cloud in (p, q))
        stop = TOLERANCE / len(q) ** 0.5  # POT measures in L2
        plan, log = ot.sinkhorn(a, b, ot.dist(p, q), epsilon, log=True, stopThr=stop, numItermax=5000)
        return epsilon * float(a @ np.log(log["u"] / a) + b @ np.log(log["v"] / b)), plan

    def backpropagate(plan: np.ndarray, towards: np.ndarray) -> np.ndarray:
        return 2 * (plan.sum(1)[:, None] * x - plan @ towards)

    (xy, between), (xx, within), (yy, _) = solve_term(x, y), solve_term(x, x), solve_term(y, y)
    return xy - (xx + yy) / 2, backpropagate(between, y) - backpropagate((within + within.T) / 2, x)


@partial(jax.jit, static_argnums=2)
def match_points(x: jax.Array, y: jax.Array, gradient: str) -> jax.Array:
    """The whole point-matching experiment as one compiled function. Returns its losses."""

    def loss(x: jax.Array) -> jax.Array:
        cost = ((x[:, None] - y[None]) ** 2).sum(2)
        kernel = jnp.exp(-cost / (0.01 * cost.max()))
        if gradient == "plan":
            kernel = jax.lax.stop_gradient(kernel)

        def iterate(scalings: Any, _: None) -> tuple[Any, None]:
            u = 0.1 / (kernel @ scalings[1])
            return (u, 0.1 / (u @ kernel)), None

        (u, v), _ = jax.lax.scan(iterate, (jnp.ones(10), jnp.ones(10)), length=200)
        return (u[:, None] * kernel * v * cost).sum()

    adam = optax.adam(0.1)

    def step(carry: Any, _: None) -> tuple[Any, jax.Array]:
        value, point_gradient = jax.value_and_grad(loss)(carry[0])
        update, state = adam.update(point_gradient, carry[1])
        return (carry[0] + update, state), value

    return jax.lax.scan(step, (x, adam.init(x)), length=100)[1]


def point_matching(name: str, setup: Setup) -> Iterator[Row]:
    reference = json.loads((Path(__file__).parent.parent / "losses/testdata/point_matching.json").read_text())
    x, y = np.array(reference["x"]), np.array(reference["y"])
    np.save(setup.directory / "x.npy", x.astype(float))
    np.save(setup.directory / "y.npy", y.astype(float))
    for gradient in ("plan", "unrolled"):
        expected, peers = reference[gradient]["losses"], {}
        if setup.peers:
            with jax.enable_x64():
                call = partial(match_points, jnp.array(x), jnp.array(y), gradient)
                np.testing.assert_allclose(call(), expected, rtol=1e-6)
                peers["JAX"] = measure_median_ms(partial(lambda call: call().block_until_ready(), call))
        for stock, loop in ((False, "`train.Stepper`"), (True, "stock machine and Adam")):
            actual = run_go_task(task="matching", directory=setup.directory, gradient=gradient, stock=stock)
            np.testing.assert_allclose(actual["losses"], expected, rtol=1e-6)
            yield Row(f"{name}, {gradient}, {loop}", actual["ms"], peers, "losses within 1e-6")


HEADLINE: Comparisons = {
    "tiny": Workload(32, 32, 2, 0.05),
    "batch": Workload(256, 256, 2, 0.01),
    "sharp": Workload(512, 512, 2, 0.001),
    "wide": Workload(1024, 1024, 64, 0.02),
    "large": Workload(4096, 4096, 3, 0.01),
    "point matching": point_matching,
}

OTHERS: Comparisons = {
    "odd sizes": Workload(333, 777, 5, 0.03),
    "lopsided": Workload(37, 3001, 17, 0.05),
    "many dimensions": Workload(129, 100, 784, 0.05),
    "float64": Workload(500, 500, 3, 0.01, double=True),
    "Euclidean": Workload(400, 450, 10, 0.03, cost="euclidean"),
    "cosine": Workload(300, 300, 128, 0.05, cost="cosine"),
    "unbalanced": Workload(400, 300, 4, 0.02, rho=10),
    "small clouds": Workload(24, 20, 3, 0.05, items=128),
    "streamed": Workload(3000, 3000, 3, 0.05, storage="streamed"),
    "unrolled": Workload(256, 256, 4, 0.02, value="transport", iterations=100),
    "implicit": Workload(256, 256, 4, 0.02, value="transport"),
}

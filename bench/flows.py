"""Flows in float32, beside FlowJAX and zuko.

A step is the loss, its gradient and Adam's update; ours is timed through `sinkflow train`. Score and
sample go through the Go API. The peers' compilation is not counted. Where an objective suits one
direction of an autoregressive flow, the peer always gets that direction.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import paramax
import torch
import zuko
from flowjax import flows
from flowjax.bijections import RationalQuadraticSpline
from flowjax.distributions import StandardNormal
from ott.geometry.pointcloud import PointCloud
from ott.tools.sinkhorn_divergence import sinkhorn_divergence

from measure import Comparisons, Row, Setup, measure_median_ms, measure_step_ms, run_go_task

ROWS = 10_000
BINS = 8
Tasks = dict[str, Callable[[], object]]


@dataclass(frozen=True)
class Workload:
    kind: str
    objective: str  # elbo has a ring for its target
    dim: int
    layers: int
    width: int  # of two hidden layers
    batch: int
    tasks: tuple[str, ...] = ("step", "score", "sample", "score one row")

    @property
    def spline(self) -> bool:
        return self.kind in ("nsf", "nsf_ar")

    @property
    def coupling(self) -> bool:
        return self.kind in ("realnvp", "nsf")

    def config(self, setup: Setup) -> dict[str, Any]:
        config: dict[str, Any] = {
            "seed": setup.seed,
            "precision": "float32",
            "model": {"kind": self.kind, "layers": self.layers},
            "loss": {"kind": self.objective},
            "train": {"batch_size": self.batch},
        }
        if self.width:
            config["model"] |= {"hidden": [self.width] * 2} | ({"bins": BINS} if self.spline else {})
        if self.objective == "elbo":
            squares = " + ".join(f"z[{i + 1}]^2" for i in range(self.dim))
            config["loss"] |= {
                "parameters": [{"name": "z", "size": self.dim}],
                "log_density": [f"-0.5 * ((sqrt({squares}) - 2) / 0.4)^2"],
                "sticking_the_landing": False,  # as in the peers
            }
            return config
        if self.objective == "sinkhorn":
            config["loss"]["epsilon"] = self.epsilon
        np.save(setup.directory / "rows.npy", self.rows(setup.seed))
        return config | {"data": {"file": "rows.npy", "validation": 0}}

    @property
    def epsilon(self) -> float:
        return 0.05 * 2 * self.dim  # of the mean cost between standard normals

    def rows(self, seed: int) -> np.ndarray:
        return np.random.default_rng(seed).normal(size=(ROWS, self.dim)).astype(np.float32)

    def __call__(self, name: str, setup: Setup) -> Iterator[Row]:
        run, step = measure_step_ms(setup.directory, self.config(setup))
        peers: dict[str, Tasks] = {}
        # No peer has radial layers, or inverts planar ones.
        if setup.peers and self.kind != "radial" and (self.kind, self.objective) != ("planar", "likelihood"):
            peers["FlowJAX"] = self.flowjax(setup.seed)
            if self.objective == "likelihood":
                peers["zuko"] = self.zuko(setup.seed, compiled=False)
            if self.objective == "likelihood" and len(self.tasks) > 1:
                peers["zuko, compiled"] = self.zuko(setup.seed, compiled=True)
        for task in self.tasks:
            verb, count = task.split()[0], 1 if task.endswith("one row") else ROWS
            ms = step if task == "step" else run_go_task(task=verb, directory=run, n=count)["ms"]
            times = {peer: measure_median_ms(tasks[task]) for peer, tasks in peers.items() if task in tasks}
            yield Row(f"{name}, {task}", ms, times)

    def flowjax(self, seed: int) -> Tasks:
        key = jax.random.key(seed)
        options: dict[str, Any] = {"base_dist": StandardNormal((self.dim,)), "flow_layers": self.layers}
        options["invert"] = self.objective == "likelihood"
        build = flows.planar_flow
        if self.width:
            build = flows.coupling_flow if self.coupling else flows.masked_autoregressive_flow
            spline = RationalQuadraticSpline(knots=BINS - 1, interval=5) if self.spline else None
            options |= {"transformer": spline, "nn_width": self.width, "nn_depth": 2}
        weights, static = eqx.partition(
            build(key, **options), eqx.is_inexact_array, is_leaf=lambda leaf: isinstance(leaf, paramax.NonTrainable)
        )

        def model(weights: Any) -> Any:
            return paramax.unwrap(eqx.combine(weights, static))

        def loss(weights: Any, batch: jax.Array, key: jax.Array) -> jax.Array:
            if self.objective == "likelihood":
                return -model(weights).log_prob(batch).mean()
            if self.objective == "sinkhorn":
                draws = model(weights).sample(key, (self.batch,))
                solver = {"threshold": 1e-3, "lse_mode": False}  # the faster mode at this epsilon
                return sinkhorn_divergence(PointCloud, draws, batch, epsilon=self.epsilon, solve_kwargs=solver)[0]
            z, log_q = model(weights).sample_and_log_prob(key, (self.batch,))
            return (log_q + 0.5 * ((jnp.linalg.norm(z, axis=-1) - 2) / 0.4) ** 2).mean()

        adam = optax.adam(1e-3)

        def step(weights: Any, state: Any, batch: jax.Array, key: jax.Array) -> Any:
            updates, state = adam.update(jax.grad(loss)(weights, batch, key), state)
            return eqx.apply_updates(weights, updates), state

        def timed(function: Callable[..., Any], *args: Any) -> Callable[[], object]:
            compiled = jax.jit(function)
            return lambda: jax.block_until_ready(compiled(weights, *args))

        rows = jnp.asarray(self.rows(seed))
        return {
            "step": timed(step, adam.init(weights), rows[: self.batch], key),
            "score": timed(lambda w, x: model(w).log_prob(x), rows),
            "score one row": timed(lambda w, x: model(w).log_prob(x), rows[:1]),
            "sample": timed(lambda w, key: model(w).sample(key, (ROWS,)), key),
        }

    def zuko(self, seed: int, compiled: bool) -> Tasks:
        options: dict[str, Any] = {"transforms": self.layers, "hidden_features": (self.width, self.width)}
        if self.spline:
            options |= {"univariate": zuko.transforms.MonotonicRQSTransform, "shapes": [(BINS,), (BINS,), (BINS - 1,)]}
        flow = (zuko.flows.NICE if self.coupling else zuko.flows.MAF)(self.dim, **options)
        adam = torch.optim.Adam(flow.parameters(), 1e-3, fused=True)
        rows = torch.as_tensor(self.rows(seed))

        def log_density(x: torch.Tensor) -> torch.Tensor:
            return flow().log_prob(x)

        torch.compiler.reset()
        score = torch.compile(log_density, dynamic=False) if compiled else log_density

        def step() -> None:
            adam.zero_grad()
            (-score(rows[: self.batch]).mean()).backward()
            adam.step()

        tasks: Tasks = {"step": step, "score": torch.no_grad()(partial(score, rows))}
        if not compiled:
            tasks["sample"] = lambda: flow().sample((ROWS,))
            tasks["score one row"] = torch.no_grad()(partial(score, rows[:1]))
        return tasks


HEADLINE: Comparisons = {
    "planar": Workload("planar", "elbo", 2, 32, 0, 256, ("step", "sample")),
    "realnvp": Workload("realnvp", "likelihood", 2, 8, 64, 256),
    "spline": Workload("nsf", "likelihood", 8, 6, 128, 512),
    "maf": Workload("maf", "likelihood", 43, 5, 256, 512),
}

OTHERS: Comparisons = {
    f"{kind}, {objective}": Workload(kind, objective, 5, *shape, 200, ("step",))
    for kinds, shape in ((("realnvp", "maf", "iaf", "nsf", "nsf_ar"), (4, 50)), (("planar", "radial"), (16, 0)))
    for kind in kinds
    for objective in ("likelihood", "elbo", "sinkhorn")
}

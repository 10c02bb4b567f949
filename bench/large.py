"""The Sinkhorn divergence of large clouds and its gradient in x, beside FlashSinkhorn, GeomLoss and OTT-JAX.

Every call is in float32, from a cold start. sinkflow runs on SINKFLOW_DEVICE and is timed from host memory;
the peers use a GPU if there is one, with their inputs resident. Each peer gets its cheapest setting whose
value is within 0.1%, and whose gradient is within 2%, of our float64 solve at tolerance 1e-4.
Prints one JSON line for each workload and peer.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from measure import measure_median_ms, run_go_task

WORKLOADS = {  # points per cloud, dimension, epsilon as a fraction of the mean cost
    "minibatch": (1024, 10, 0.05),
    "large": (4096, 3, 0.01),
    "features": (10_000, 64, 0.02),
    "embeddings": (20_000, 512, 0.01),
    "scan": (30_000, 3, 0.001),
    "cloud": (100_000, 3, 0.01),
}
SCALINGS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995)
# The search of a peer's settings ends once an inaccurate one is this many times slower than sinkflow.
MAX_TIME_RATIO = 10

Evaluation = Callable[[], tuple[Any, Any]]  # returns the value and the gradient
Settings = Iterator[tuple[str, Evaluation]]


def generate_clouds(point_count: int, dimension: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns a Gaussian cloud and a mixture of five Gaussians."""
    rng = np.random.default_rng(point_count + dimension + seed)
    centres = 1.5 * rng.normal(size=(5, dimension))
    y = centres[rng.integers(5, size=point_count)] + 0.5 * rng.normal(size=(point_count, dimension))
    return rng.normal(size=(point_count, dimension)), y


def generate_problem(workload: str, seed: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns the clouds in float32, and epsilon."""
    point_count, dimension, fraction = WORKLOADS[workload]
    x, y = generate_clouds(point_count, dimension, seed)
    mean_cost = (x**2).sum(1).mean() + (y**2).sum(1).mean() - 2 * x.mean(0) @ y.mean(0)
    return x.astype(np.float32), y.astype(np.float32), fraction * float(mean_cost)


def list_torch_settings(build_loss: Callable[..., Any], factor: float, x: np.ndarray, y: np.ndarray) -> Settings:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    source, target = torch.tensor(x, device=device, requires_grad=True), torch.tensor(y, device=device)

    def evaluate(loss: Any) -> tuple[Any, Any]:
        value = factor * loss(source, target)
        (gradient,) = torch.autograd.grad(value, source)
        return value.item(), gradient

    try:
        for scaling in SCALINGS:
            yield f"scaling {scaling}", partial(evaluate, build_loss(scaling=scaling))
    finally:
        torch.cuda.empty_cache()


def list_flash_settings(x: np.ndarray, y: np.ndarray, epsilon: float) -> Settings:
    from flash_sinkhorn import SamplesLoss

    yield from list_torch_settings(partial(SamplesLoss, blur=epsilon**0.5, debias=True), 1, x, y)


def list_geomloss_settings(backend: str, x: np.ndarray, y: np.ndarray, epsilon: float) -> Settings:
    from geomloss import SamplesLoss

    if not (backend == "tensorized" and len(x) > 30_000 or backend == "multiscale" and x.shape[1] > 3):
        yield from list_torch_settings(partial(SamplesLoss, blur=(epsilon / 2) ** 0.5, backend=backend), 2, x, y)


def list_ott_settings(x: np.ndarray, y: np.ndarray, epsilon: float) -> Settings:
    import jax
    from ott.geometry.pointcloud import PointCloud
    from ott.solvers.linear.acceleration import Momentum
    from ott.tools.sinkhorn_divergence import sinkhorn_divergence

    source, target = jax.device_put(x), jax.device_put(y)
    geometry = {"epsilon": epsilon, "batch_size": 4096 if len(x) > 30_000 else None}

    def compute_value(threshold: float, p: Any, q: Any) -> Any:
        solver = {"threshold": threshold, "max_iterations": 3000, "momentum": Momentum(start=20)}
        return sinkhorn_divergence(PointCloud, p, q, **geometry, solve_kwargs=solver)[0]

    def evaluate(compiled: Any) -> tuple[Any, Any]:
        value, gradient = jax.block_until_ready(compiled(source, target))
        return value, gradient

    for threshold in (1e-2, 1e-3):
        compiled = jax.jit(jax.value_and_grad(partial(compute_value, threshold))).lower(source, target).compile()
        yield f"threshold {threshold}", partial(evaluate, compiled)


PEERS: dict[str, Callable[[np.ndarray, np.ndarray, float], Settings]] = {
    "flash": list_flash_settings,
    "geomloss-dense": partial(list_geomloss_settings, "tensorized"),
    "geomloss-online": partial(list_geomloss_settings, "online"),
    "geomloss-multiscale": partial(list_geomloss_settings, "multiscale"),
    "ott": list_ott_settings,
}


def search_settings(settings: Settings, compare: Callable[..., dict[str, Any]], max_ms: float) -> dict[str, Any]:
    """Returns the figures of the first accurate setting, or of the last one that was tried."""
    figures: dict[str, Any] = {}
    for setting, evaluate in settings:
        errors = compare(*evaluate())
        start = time.perf_counter()
        evaluate()
        ms = 1e3 * (time.perf_counter() - start)
        if errors["ok"] and ms < 200:
            ms = measure_median_ms(evaluate, 0.3)
        figures = {"ms": round(ms, 3), "setting": setting, **errors}
        if errors["ok"] or ms > max_ms:
            break
    return figures


def measure_workload(workload: str, peers: list[str], seed: int, directory: Path) -> None:
    x, y, epsilon = generate_problem(workload, seed)
    np.save(directory / "x.npy", x.astype(float))
    np.save(directory / "y.npy", y.astype(float))

    def run_sinkflow(**options: object) -> tuple[dict[str, Any], np.ndarray]:
        result = run_go_task(task="large", directory=directory, epsilon=epsilon, **options)
        return result, np.load(directory / "gradient.npy").reshape(x.shape)

    expected, expected_gradient = run_sinkflow(double=True, tolerance=1e-4, once=True)

    def compare(value: Any, gradient: Any) -> dict[str, Any]:
        gradient = np.asarray(gradient.cpu() if hasattr(gradient, "cpu") else gradient)
        value_error = abs(float(value) / expected["value"] - 1)
        gradient_error = float(np.linalg.norm(gradient - expected_gradient) / np.linalg.norm(expected_gradient))
        ok = value_error < 1e-3 and gradient_error < 2e-2
        return {"ok": ok, "value_error": round(value_error, 5), "gradient_error": round(gradient_error, 4)}

    def report(peer: str, **figures: object) -> None:
        print(json.dumps({"workload": workload, "peer": peer, **figures}), flush=True)

    result, gradient = run_sinkflow(tolerance=1e-3, seconds=0.5)
    report("sinkflow", ms=result["ms"], iterations=result["iterations"], **compare(result["value"], gradient))
    for peer in peers:
        try:
            if figures := search_settings(PEERS[peer](x, y, epsilon), compare, MAX_TIME_RATIO * result["ms"]):
                report(peer, ratio=round(figures["ms"] / result["ms"], 2), **figures)
        except Exception as error:  # a missing or failing peer must not stop the others
            report(peer, ok=False, error=repr(error)[:200])


def compile_peer(workload: str, peer: str, seed: int) -> None:
    """Fills the peer's on-disk compilation cache. OTT-JAX compiles without running."""
    for _, evaluate in PEERS[peer](*generate_problem(workload, seed)):
        if peer != "ott":
            evaluate()
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--peers", default=",".join(PEERS), help="comma-separated; empty for none")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile-only", action="store_true", help="fill the peers' caches and time nothing")
    arguments = parser.parse_args()
    peers = [peer for peer in arguments.peers.split(",") if peer]
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the GPU with the others
    for workload in arguments.workloads:
        if arguments.compile_only:
            for peer in peers:
                compile_peer(workload, peer, arguments.seed)
            continue
        with tempfile.TemporaryDirectory() as directory:
            measure_workload(workload, peers, arguments.seed, Path(directory))


if __name__ == "__main__":
    main()

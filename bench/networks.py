"""Networks of Gorgonia's own ops, beside JAX and PyTorch.

A step is the loss, its gradient and Adam's update; ours is timed through `train.NewStepper`.
The peers use a GPU if there is one, and their compilation is not counted.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from ott.geometry.pointcloud import PointCloud
from ott.solvers.linear.acceleration import Momentum
from ott.tools.sinkhorn_divergence import sinkhorn_divergence

from measure import Comparisons, Row, Setup, measure_median_ms, run_go_task


@dataclass(frozen=True)
class Network:
    batch_size: int
    widths: tuple[int, ...]
    image_size: int = 0  # if positive, widths are the channels of 3×3 convolutions without bias
    epsilon: float = 0  # if positive, the loss is the Sinkhorn divergence, and otherwise the squared error
    tanh: bool = False  # in place of ReLU
    double: bool = False

    def __call__(self, name: str, setup: Setup) -> Iterator[Row]:
        layout = {"batchSize": self.batch_size, "widths": self.widths, "imageSize": self.image_size, "tanh": self.tanh}
        milliseconds = run_go_task(task="network", network=layout, epsilon=self.epsilon, double=self.double)["ms"]
        peers = {}
        if setup.peers:
            with jax.enable_x64(self.double):
                peers["JAX"] = measure_median_ms(self.build_jax_step(setup.seed))
            if not self.epsilon:
                peers["PyTorch"] = measure_median_ms(self.build_torch_step(setup.seed))
        yield Row(name, milliseconds, peers)

    def draw_arrays(self, seed: int) -> tuple[np.ndarray, np.ndarray, list[list[np.ndarray]]]:
        """Returns the input, the target and each layer's weights."""
        generator = np.random.default_rng(seed)

        def draw(fan_in: int, *shape: int) -> np.ndarray:
            return generator.normal(0, fan_in**-0.5, shape).astype(np.float64 if self.double else np.float32)

        image_shape = (self.image_size, self.image_size) if self.image_size else ()
        layers = [
            [draw(9 * m, n, m, 3, 3)] if self.image_size else [draw(m, m, n), draw(m, n)]
            for m, n in pairwise(self.widths)
        ]
        x, y = (draw(1, self.batch_size, self.widths[index], *image_shape) for index in (0, -1))
        return x, y, layers

    def build_jax_step(self, seed: int) -> Callable[[], object]:
        inputs, targets, weights = jax.tree.map(jnp.asarray, self.draw_arrays(seed))
        optimizer = optax.adam(1e-3)

        def compute_loss(weights: Any, x: jax.Array, y: jax.Array) -> jax.Array:
            for index, layer in enumerate(weights):
                if index > 0:
                    x = jnp.tanh(x) if self.tanh else jax.nn.relu(x)
                x = jax.lax.conv(x, layer[0], (1, 1), "SAME") if self.image_size else x @ layer[0] + layer[1]
            if not self.epsilon:
                return jnp.mean((x - y) ** 2)
            solver = {"threshold": 1e-3, "momentum": Momentum(start=20)}
            return sinkhorn_divergence(PointCloud, x, y, epsilon=self.epsilon, solve_kwargs=solver)[0]

        def update(weights: Any, moments: Any, x: jax.Array, y: jax.Array) -> Any:
            changes, moments = optimizer.update(jax.grad(compute_loss)(weights, x, y), moments)
            return optax.apply_updates(weights, changes), moments

        compiled, state = jax.jit(update, donate_argnums=(0, 1)), (weights, optimizer.init(weights))

        def take_step() -> None:
            nonlocal state
            state = jax.block_until_ready(compiled(*state, inputs, targets))

        return take_step

    def build_torch_step(self, seed: int) -> Callable[[], object]:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        inputs, targets, weights = jax.tree.map(lambda a: torch.tensor(a, device=device), self.draw_arrays(seed))
        optimizer = torch.optim.Adam([w.requires_grad_() for layer in weights for w in layer], 1e-3, fused=True)

        def take_step() -> float:
            x = inputs
            for index, layer in enumerate(weights):
                if index > 0:
                    x = x.tanh() if self.tanh else x.relu()
                x = torch.conv2d(x, layer[0], padding=1) if self.image_size else torch.addmm(layer[1], x, layer[0])
            loss = torch.nn.functional.mse_loss(x, targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss.item()

        return take_step


COMPARISONS: Comparisons = {
    "generator": Network(256, (16, 128, 128, 2), epsilon=0.1),
    "autoencoder": Network(128, (64, 256, 256, 8, 256, 256, 64)),
    "wide": Network(256, (784, 1024, 1024, 10)),
    "convolution": Network(64, (3, 16, 32, 3), image_size=28),
    "small": Network(32, (10, 50, 50, 1)),
    "odd sizes, tanh": Network(333, (57, 300, 130, 7), tanh=True),
    "large batch": Network(4000, (100, 400, 400, 10)),
    "wide convolution": Network(24, (8, 64, 96, 8), image_size=17),
    "autoencoder, float64": Network(128, (64, 256, 256, 8, 256, 256, 64), double=True),
    "convolution, float64": Network(64, (3, 16, 32, 3), image_size=28, double=True),
}

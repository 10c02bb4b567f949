"""Times the default Sinkhorn divergence and its gradient on the CPU and on the GPU, over a range of sizes."""

import os
import tempfile
from pathlib import Path

import numpy as np

from large import generate_clouds
from measure import run_go_task

SHAPES = [(count, 3) for count in (256, 512, 1024, 2048)] + [(count, 128) for count in (128, 256, 512, 1024)]


def main() -> None:
    print("| Points | Dimension | CPU, ms | GPU, ms |\n|--:|--:|--:|--:|")
    for point_count, dimension in SHAPES:
        with tempfile.TemporaryDirectory() as directory:
            for name, cloud in zip("xy", generate_clouds(point_count, dimension, 0), strict=True):
                np.save(Path(directory, f"{name}.npy"), cloud)
            times = []
            for device in ("cpu", "cuda"):
                os.environ["SINKFLOW_DEVICE"] = device
                times.append(run_go_task(task="large", directory=directory, tolerance=1e-3, seconds=0.2)["ms"])
        print(f"| {point_count:,} | {dimension} | {times[0]:.2f} | {times[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()

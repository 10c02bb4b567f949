"""Times training steps on the GPU beside the peers; flows.py and networks.py define the workloads."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import flows
import networks
from measure import Row, Setup, measure_median_ms, measure_step_ms

FLOWS = {
    "spline": flows.Workload("nsf", "likelihood", 8, 6, 128, 512),
    "maf": flows.Workload("maf", "likelihood", 43, 5, 256, 512),
    "deep": flows.Workload("nsf", "likelihood", 43, 10, 512, 4096),
}


def synchronize_after(step: Callable[[], object]) -> Callable[[], object]:
    return lambda: (step(), torch.cuda.synchronize())


def compare_flow(name: str, setup: Setup) -> Row:
    workload = FLOWS[name]
    _, milliseconds = measure_step_ms(setup.directory, workload.config(setup))
    peers = {"FlowJAX": measure_median_ms(workload.flowjax(setup.seed)["step"], 0.5)}
    with torch.device("cuda"):
        peers["zuko"] = measure_median_ms(synchronize_after(workload.zuko(setup.seed, compiled=False)["step"]), 0.5)
    return Row(name, milliseconds, peers)


def main() -> None:
    print("| Step | ms | Fastest peer | Its ms | Ratio |\n|---|--:|---|--:|--:|")
    for name in ("generator", "autoencoder", "wide", *FLOWS):
        with tempfile.TemporaryDirectory() as directory:
            setup = Setup(0, Path(directory), True)
            row = compare_flow(name, setup) if name in FLOWS else next(networks.COMPARISONS[name](name, setup))
        peer = min(row.peers, key=row.peers.__getitem__)
        print(f"| {name} | {row.ours:.3f} | {peer} | {row.peers[peer]:.3f} | {row.peers[peer] / row.ours:.1f}× |")


if __name__ == "__main__":
    main()

"""What all the comparisons share: timing, and running our two programs."""

import json
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Setup:
    seed: int
    directory: Path  # for this comparison's files
    peers: bool  # whether to time the peers too


@dataclass(frozen=True)
class Row:
    task: str
    ours: float  # in ms, like the peers' times
    peers: dict[str, float]  # those that got the right answer
    note: str = ""


Comparisons = dict[str, Callable[[str, Setup], Iterator[Row]]]


def measure_median_ms(call: Callable[[], object], seconds: float = 1.5) -> float:
    """The median time of call. The first call, which may compile, is not counted."""
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def run_process(*command: object) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command}: {done.stderr}")
    return done


def run(*command: object) -> str:
    return run_process(*command).stdout


def run_go_task(**task: object) -> dict[str, Any]:
    """Times a task through the Go API; see ours/main.go."""
    return dict(json.loads(run("ours", json.dumps(task, default=str))))


def train(directory: Path, config: dict[str, Any], steps: int) -> tuple[Path, float]:
    """Runs `sinkflow train`. Returns the run's directory and the seconds of its training loop.

    The report is left out, since a posterior's takes a time that depends on the fit.
    """
    out = directory / f"run-{len(list(directory.iterdir()))}"
    file = out.with_suffix(".yaml")
    file.write_text(json.dumps(config, default=str))
    overrides = ["--set", f"train.steps={steps}", "--set", "train.patience=0"]
    log = run_process("sinkflow", "train", file, "--out", out, *overrides).stderr
    parts = re.findall(r"([\d.]+)(ms|m|s)", re.findall(r"took=(\S+)", log)[-1])
    return out, sum(float(number) * {"ms": 1e-3, "s": 1, "m": 60}[unit] for number, unit in parts)


def measure_step_ms(directory: Path, config: dict[str, Any]) -> tuple[Path, float]:
    """The time of one more step of `sinkflow train`, with its batching, logging and checkpoints."""
    few = 100
    out, short = train(directory, config, few)
    more = max(few, round(few / max(short, 0.005)))
    return out, 1e3 * (statistics.median(train(directory, config, few + more)[1] for _ in range(3)) - short) / more

"""Counts the arm64 instructions that the NEON and scalar kernels execute: python3 bench/instructions.py

It needs Go and qemu-aarch64, whose trace lists each translated block and each execution of one.
It also lists the innermost NEON loops that store a vector on the stack.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def count_intervals(trace: Iterable[bytes]) -> list[int]:
    """Returns the instruction count of the main thread between each pair of calls of markBoundary."""
    block_lengths: dict[int, int] = {}
    block_address = None
    executed_count = 0
    boundaries = []
    for line in trace:
        if line.startswith(b"Trace 0:"):  # Trace THREAD: HOST_ADDRESS [BASE/ADDRESS/FLAGS/FLAGS] SYMBOL
            executed_count += block_lengths[int(line.split(b"/", 2)[1], 16)]
            if line.endswith(b" main.markBoundary\n"):
                boundaries.append(executed_count)
        elif line.startswith(b"IN:"):
            block_address = None
        elif line.startswith(b"0x"):  # ADDRESS: ENCODING INSTRUCTION
            address = int(line.split(b":", 1)[0], 16)
            block_address = block_address or address
            block_lengths[block_address] = (address - block_address) // 4 + 1
    return [end - start for start, end in zip(boundaries[::2], boundaries[1::2], strict=True)]


def count_instructions(program: Path, instruction_set: str) -> dict[str, int]:
    """Returns the instruction count of each workload."""
    environment = {
        "SINKFLOW_KERNELS": instruction_set,
        "GOMAXPROCS": "1",
        "GOGC": "off",
        "GODEBUG": "asyncpreemptoff=1",
    }
    command = ["qemu-aarch64", "-d", "in_asm,exec,nochain", str(program)]
    with subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as qemu:
        assert qemu.stdout and qemu.stderr
        counts = count_intervals(qemu.stderr)
        output = qemu.stdout.read().decode().splitlines()
    if qemu.returncode != 0 or output[0] != instruction_set:
        raise RuntimeError(f"the {instruction_set} run has exit status {qemu.returncode} and output {output}")
    by_name = dict(zip(output[1:], counts, strict=True))
    return {"Sinkhorn pass, 250 × 250": (counts[1] - counts[0]) // 10} | by_name


def list_spilling_functions() -> list[str]:
    """Returns the functions with a vector store to the stack in a loop that contains no other loop."""
    return [
        function.partition("(")[0]
        for path in sorted(ROOT.glob("internal/kernel/*_arm64.s"))
        for function in path.read_text().split("\nTEXT ·")[1:]
        if any(
            re.search(r"F\d+, \d+\(RSP\)", body)
            for _, body in re.findall(r"\n(loop\d+):\n((?:\t.*\n)*?)\tBGE \1\n", function)
        )
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        program = Path(directory, "instructions")
        environment = os.environ | {"GOOS": "linux", "GOARCH": "arm64"}
        subprocess.run(["go", "build", "-o", program, "./bench/instructions"], cwd=ROOT, env=environment, check=True)
        neon, scalar = count_instructions(program, "neon"), count_instructions(program, "portable")
    print("| Workload | Scalar | NEON | Ratio |\n|---|--:|--:|--:|")
    for name, count in neon.items():
        print(f"| {name} | {scalar[name]:,} | {count:,} | {count / scalar[name]:.3f} |")
    print("\nSpills in innermost loops:", ", ".join(list_spilling_functions()) or "none")


if __name__ == "__main__":
    main()

"""Compares perstep's ledger with timers inside a real PyTorch training loop.

Run it with a Python that has PyTorch, after `cargo build --workspace`.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import device
from cases import CASES, Case

HERE = Path(__file__).resolve().parent
CAUSES = {"stall": "DATA_STALL", "host": "HOST_BOUND", "checkpoint": "CHECKPOINT"}
# What the benchmark allows: in shares of steady device time, and as a part of the step time.
SHARE_TOLERANCE = 0.04
STEP_TOLERANCE = 0.03
# A busy machine bends the loops, so --causes judges by what the timers saw: a cause must be named
# when it leads the next by this much, and must not be when it took less than this.
CLEAR_SHARE = 0.1
CAUSE_CASES = [
    "healthy",
    "spin",
    "storage",
    "epochs",
    "checkpoint",
    "both",
    "backward",
    "sleep",
]
BENCHMARK_SECONDS = 24
CAUSES_SECONDS = 12


@dataclass
class Result:
    truth: dict[str, float]
    found: dict[str, float]
    kind: str


def measure(name: str, seconds: float, build: Path) -> Result:
    # Beside the build, because /tmp may be in memory and a checkpoint should meet a disk.
    with tempfile.TemporaryDirectory(dir=build) as path:
        folder = Path(path)
        command = [
            str(build / "perstep"),
            "run",
            "--json-file",
            str(folder / "verdict.json"),
        ]
        command += [
            "--",
            sys.executable,
            str(HERE / "train.py"),
            name,
            str(seconds),
            path,
        ]
        environment = device.install(folder, build / "deps/libfake_nvml.so")
        run = subprocess.run(
            command, env=environment, capture_output=True, text=True, check=False
        )
        if run.returncode:
            sys.exit(f"{name} ended with {run.returncode}:\n{run.stderr}")
        (job,) = json.loads((folder / "verdict.json").read_text())["jobs"]
        truth = json.loads((folder / "truth.json").read_text())
    ledger: dict[str, float] = {}
    for row in job["ledger"]:
        cause = row["cause"].removeprefix("CAUSE_")
        ledger[cause] = ledger.get(cause, 0) + row["device_seconds"]
    found = {
        key: ledger.get(cause, 0) / job["steady_seconds"]
        for key, cause in CAUSES.items()
    }
    found["step"] = job["step_seconds"]["value"]
    return Result(truth, found, job.get("stall_kind", "").removeprefix("STALL_KIND_"))


def wrong_figures(result: Result) -> list[str]:
    truth, found = result.truth, result.found
    wrong = [key for key in CAUSES if abs(found[key] - truth[key]) > SHARE_TOLERANCE]
    return wrong + ["step time"] * (
        abs(found["step"] / truth["step"] - 1) > STEP_TOLERANCE
    )


def wrong_causes(case: Case, result: Result) -> list[str]:
    truth, found = result.truth, result.found
    first, second, _ = sorted(CAUSES, key=truth.__getitem__, reverse=True)
    wrong = [
        f"{key} invented" for key in CAUSES if found[key] > 2 * truth[key] + CLEAR_SHARE
    ]
    if truth[first] - truth[second] >= CLEAR_SHARE:
        if (
            found[first] < truth[first] / 2
            or max(CAUSES, key=found.__getitem__) != first
        ):
            wrong.append(f"{first} missed")
        elif first == case.cause == "stall" and result.kind not in case.kinds:
            wrong.append("kind of stall")
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument(
        "--causes", action="store_true", help="assert only the leading causes"
    )
    parser.add_argument("--seconds", type=float, help="of steady state in each case")
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "target/debug")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    seconds = options.seconds or (
        CAUSES_SECONDS if options.causes else BENCHMARK_SECONDS
    )

    print("Each cell has the truth, then perstep's figure. The device is modelled.\n")
    print("| Case | Stall | Host | Checkpoint | Step, s | Kind of stall |")
    print("|---|---|---|---|---|---|")
    failures = []
    for name in options.cases or (CAUSE_CASES if options.causes else CASES):
        result = measure(name, seconds, options.build.resolve())
        cells = [
            f"{result.truth[key]:.3f} / {result.found[key]:.3f}" for key in result.found
        ]
        kind = result.kind.replace("UNSPECIFIED", "").lower().replace("_", " ")
        print("|", " | ".join([CASES[name].title, *cells, kind]), "|", flush=True)
        wrong = wrong_causes(CASES[name], result)
        wrong += [] if options.causes else wrong_figures(result)
        failures += [f"{name}: {what}" for what in wrong]
    if failures:
        sys.exit("\nWrong: " + "; ".join(failures))


if __name__ == "__main__":
    main()

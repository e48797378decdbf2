"""An advisor whose minutes pass when the benchmark says so, and the load that it is sent."""

from __future__ import annotations

import json
import os
import struct
import subprocess
import time
from pathlib import Path
from typing import Any

from processes import Advisor, Process, fetch
from results import Bench

# The advisor's round of upkeep, and a little more, so that each step is sure to reach the next.
STEP_SECONDS = 60.5


def load(bench: Bench, devices: int, from_ms: int, seconds: int, *more: str) -> list[str | Path]:
    """The command that sends the simulated fleet. `more` ends with the receiver."""
    flags = [f"--devices={devices}", f"--from-ms={from_ms}", f"--seconds={seconds}"]
    return [bench.build / "perstep-load", *flags, *more]


def totals(command: list[str | Path]) -> Any:
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def settle(process: Process) -> None:
    """Waits until the work that it does in the background is over."""

    def is_idle() -> bool:
        before = process.cpu_seconds()
        time.sleep(0.2)
        return process.cpu_seconds() - before < 0.004

    process.wait_until("the work to end", is_idle, seconds=600)


class Stepped(Advisor):
    """Its timers skip ahead, while the time that its work takes stays real."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self.skip_file, self.skipped, self.steps = folder.with_suffix(".skip"), 0.0, 0
        self.skip_file.write_bytes(bytes(8))
        env = {
            "LD_PRELOAD": str(bench.build / "libfake_os.so"),
            "FAKE_SKIP_FILE": str(self.skip_file),
            "PERSTEP_LOG": "debug",
        }
        super().__init__(bench, folder, env={**os.environ, **env})
        self.stepped_at = time.monotonic()
        self.await_upkeep()

    def said(self, text: str) -> int:
        return self.log.read_text().count(text)

    def step(self, minutes: int = 1) -> None:
        """Moves its timers on to that long after the last step, which starts a round of upkeep."""
        now = time.monotonic()
        if now - self.stepped_at >= 60:
            raise RuntimeError("the machine is too slow to send a minute's data within a minute")
        self.skipped += minutes * STEP_SECONDS - (now - self.stepped_at)
        self.stepped_at, self.steps = now, self.steps + 1
        with self.skip_file.open("r+b") as file:
            file.write(struct.pack("q", round(self.skipped * 1000)))
        # Its runtime looks at the clock only when something wakes it.
        fetch(f"{self.url}/assets/icon.svg")

    def await_upkeep(self) -> None:
        self.wait_until("upkeep", lambda: self.said("has had its upkeep") > self.steps, 600)

"""An advisor whose minutes pass when the benchmark says so, and the load that it is sent."""

from __future__ import annotations

import json
import os
import re
import struct
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Any

from processes import Advisor, Process, fetch
from results import Bench

# What the simulated fleet's batches each cover.
BATCH_SECONDS, NODE_DEVICES = 5, 8
# Every node has connected and sent its first batch by then.
WARM_SECONDS = 6
# The advisor's round of upkeep, and a little more, so that each step is sure to reach the next.
STEP_SECONDS = 60.5
# What the advisor logs as it seals a head, removes a partition, ends an upkeep, or fails.
EVENTS = re.compile(
    r"(sealed) head|expired \S+/(\w+)/[-\d]+$|had its (upkeep)|(ERROR) ", re.MULTILINE
)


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


class Skipping(Advisor):
    """Its clocks can skip ahead, while the time that its work takes stays real."""

    def __init__(self, bench: Bench, folder: Path, *flags: str | Path, **env: str) -> None:
        self.skip_file = folder.with_suffix(".skip")
        self.skip_file.write_bytes(bytes(16))
        env |= {
            "LD_PRELOAD": str(bench.build / "libfake_os.so"),
            "FAKE_SKIP_FILE": str(self.skip_file),
            "PERSTEP_LOG": "debug",
        }
        super().__init__(bench, folder, *flags, env=os.environ | env)
        self._events: Counter[str] = Counter()
        self._heard = self._due = 0
        self.await_upkeep()

    def events(self) -> Counter[str]:
        """Counts "sealed", "upkeep", "ERROR", and a tier's name for each expired partition."""
        with self.log.open("rb") as log:
            log.seek(self._heard)
            text = log.read()
        lines = text[: text.rfind(b"\n") + 1]
        self._heard += len(lines)
        self._events.update("".join(groups) for groups in EVENTS.findall(lines.decode()))
        return self._events

    def move(self, timers_ms: int, date_ms: int) -> None:
        """Sets how far its clocks are ahead. That must make a round of upkeep fall due."""
        self._due = self.events()["upkeep"]
        with self.skip_file.open("r+b") as file:
            file.write(struct.pack("qq", timers_ms, date_ms))
        # Its runtime looks at the clock only when something wakes it.
        fetch(f"{self.url}/assets/icon.svg")

    def await_upkeep(self) -> None:
        self.wait_until("upkeep", lambda: self.events()["upkeep"] > self._due, 600)

    def require_no_error(self) -> None:
        if self.events()["ERROR"]:
            errors = (line for line in self.log.read_text().splitlines() if "ERROR " in line)
            raise RuntimeError(f"the advisor logged: {next(errors)}")


class Stepped(Skipping):
    """Only its timers skip, so it takes live data throughout."""

    def __init__(self, bench: Bench, folder: Path, *flags: str | Path) -> None:
        super().__init__(bench, folder, *flags)
        self.skipped, self.stepped_at = 0.0, time.monotonic()

    def step(self, minutes: int = 1) -> None:
        """Moves its timers on to that long after the last step, which starts a round of upkeep."""
        now = time.monotonic()
        if now - self.stepped_at >= 60:
            raise RuntimeError("the machine is too slow to send a minute's data within a minute")
        self.skipped += minutes * STEP_SECONDS - (now - self.stepped_at)
        self.stepped_at = now
        self.move(round(self.skipped * 1000), 0)

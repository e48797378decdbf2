"""An advisor whose time passes in steps, each with one upkeep, however busy the machine is."""

from __future__ import annotations

import re
import subprocess
import time
from pathlib import Path

from results import Bench
from stepped import Skipping, load, totals

DAY = 86_400


def send(bench: Bench, devices: int, from_s: int, to_s: int, *receiver: str) -> int:
    """Sends the simulated fleet's readings between two Unix times, and gives their number."""
    return int(totals(load(bench, devices, from_s * 1000, to_s - from_s, *receiver))["samples"])


class Hurried(Skipping):
    """Its clock begins at the Unix time `start_s`, and goes on at the real rate between skips."""

    def __init__(self, bench: Bench, name: str, start_s: int, *flags: str | Path) -> None:
        self.error_s, self.skipped_s = start_s - int(time.time()), 0
        folder = bench.scratch / name
        clock_file = folder.with_suffix(".clock")
        clock_file.write_text(str(self.error_s * 1000))
        super().__init__(bench, folder, *flags, FAKE_CLOCK_FILE=str(clock_file))

    def now_s(self) -> int:
        return int(time.time()) + self.error_s + self.skipped_s

    def skip(self, seconds: int) -> None:
        """Lets a minute or more pass, and waits for the upkeep that falls due."""
        self.skipped_s += seconds
        self.move(self.skipped_s * 1000, self.skipped_s * 1000)
        self.await_upkeep()

    def verified(self) -> dict[str, int]:
        """Stops it, fails unless all went well, and gives what its store holds, such as "job"."""
        self.stop()
        self.require_no_error()
        said = subprocess.check_output([self.perstep, "verify", self.folder], text=True)
        counts = re.findall(r"([\d,]+) ([a-z ]+?)s?[,.]", said.split("is sound:")[1])
        return {noun: int(number.replace(",", "")) for number, noun in counts}

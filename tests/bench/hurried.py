"""An advisor whose time passes in steps, each with one upkeep, however busy the machine is."""

from __future__ import annotations

import os
import re
import socket
import struct
import subprocess
import time
from collections import Counter
from pathlib import Path

from processes import Advisor
from results import Bench
from stepped import load, totals

DAY = 86_400
# What the advisor logs as it seals a head, removes a partition, ends an upkeep, or fails.
EVENTS = re.compile(
    r"(sealed) head|expired \S+/(\w+)/[-\d]+$|had its (upkeep)|(ERROR) ", re.MULTILINE
)


def send(bench: Bench, devices: int, from_s: int, to_s: int, *receiver: str) -> int:
    """Sends the simulated fleet's readings between two Unix times, and gives their number."""
    return int(totals(load(bench, devices, from_s * 1000, to_s - from_s, *receiver))["samples"])


class Hurried(Advisor):
    """Its clock begins at the Unix time `start_s`, and goes on at the real rate between skips."""

    def __init__(self, bench: Bench, name: str, start_s: int, *flags: str | Path) -> None:
        self.error_s, self.skipped_s = start_s - int(time.time()), 0
        folder = bench.scratch / name
        self.skip_file, clock_file = folder.with_suffix(".skip"), folder.with_suffix(".clock")
        clock_file.write_text(str(self.error_s * 1000))
        self.skip_file.write_bytes(bytes(16))
        env = os.environ | {
            "LD_PRELOAD": str(bench.build / "libfake_os.so"),
            "FAKE_CLOCK_FILE": str(clock_file),
            "FAKE_SKIP_FILE": str(self.skip_file),
            "PERSTEP_LOG": "debug",
        }
        super().__init__(bench, folder, *flags, env=env)
        # "sealed", "upkeep", "ERROR", and the name of a tier for each partition that has expired.
        self.events: Counter[str] = Counter()
        self.heard = 0
        self.wait_until("its first upkeep", lambda: self._upkeeps() > 0)

    def now_s(self) -> int:
        return int(time.time()) + self.error_s + self.skipped_s

    def skip(self, seconds: int) -> None:
        """Lets a minute or more pass, and waits for the upkeep that falls due."""
        before = self._upkeeps()
        self.skipped_s += seconds
        with self.skip_file.open("r+b") as file:
            file.write(struct.pack("qq", *[self.skipped_s * 1000] * 2))

        def kept_up() -> bool:
            if self._upkeeps() > before:
                return True
            # A connection wakes it to look at its timers.
            host, port = self.address.split(":")
            socket.create_connection((host, int(port))).close()
            return False

        self.wait_until("its upkeep", kept_up)

    def _upkeeps(self) -> int:
        with self.log.open("rb") as log:
            log.seek(self.heard)
            text = log.read()
        lines = text[: text.rfind(b"\n") + 1]
        self.heard += len(lines)
        self.events.update("".join(groups) for groups in EVENTS.findall(lines.decode()))
        return self.events["upkeep"]

    def verified(self) -> dict[str, int]:
        """Stops it, fails unless all went well, and gives what its store holds, such as "job"."""
        self.stop()
        self._upkeeps()
        if self.events["ERROR"]:
            errors = (line for line in self.log.read_text().splitlines() if "ERROR " in line)
            raise RuntimeError(f"the advisor logged: {next(errors)}")
        said = subprocess.check_output([self.perstep, "verify", self.folder], text=True)
        counts = re.findall(r"([\d,]+) ([a-z ]+?)s?[,.]", said.split("is sound:")[1])
        return {noun: int(number.replace(",", "")) for number, noun in counts}

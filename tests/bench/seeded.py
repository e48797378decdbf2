"""Stores that `perstep seed` has filled with two simulated weeks."""

from __future__ import annotations

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from results import Bench, Result, at_most

HOUR, WEEK = 3600, 7 * 24 * 3600
# The seeded fleet is made of copies of so many devices.
COPY_DEVICES = 40
# Work that is linear takes up to this much longer for each device once it outgrows the CPU's
# caches. Quadratic work would take ten times as long.
LINEAR = 1.5


@dataclass(frozen=True)
class Seeded:
    folder: Path
    devices: int
    # The Unix time at which its weeks end.
    end: int
    # The ids of the jobs that have evidence as well as ledgers.
    jobs: list[str]


class Sample:
    """A week of a small fleet, in a store and as series for VictoriaMetrics."""

    def __init__(self, bench: Bench) -> None:
        self.perstep, self.folder = bench.build / "perstep", bench.scratch / "sample"
        self.series = bench.scratch / "series.json"
        command: list[str | Path] = [self.perstep, "seed", "sample", self.folder]
        self.made = json.loads(subprocess.check_output([*command, "--series", self.series]))

    def repeated(self, devices: int) -> Seeded:
        folder = self.folder.with_name(f"seeded-{devices}")
        if not folder.exists():
            shutil.copytree(self.folder, folder)
            subprocess.run([self.perstep, "seed", "repeat", folder, str(devices)], check=True)
        return Seeded(folder, devices, self.made["end"], self.made["jobs"])


def growth(work: str, for_each_device: float, at_a_tenth: float, most: float = LINEAR) -> Result:
    work = f"{work} for each device, against a tenth of the size"
    return at_most(work, for_each_device / at_a_tenth, most, "times")

"""`perstep analyze` on large simulated recordings of a node with eight H100s."""

from __future__ import annotations

import json
import math
import random
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from processes import MB
from results import Bench, Result, at_least, at_most, beside

GPUS = 8
FULL_BYTES = 1e9
# Ten times the work may take this many times the CPU. The tenth takes a second, which varies by
# a quarter from run to run.
LINEAR = 12
START = datetime(2026, 1, 5, tzinfo=UTC)
# Stands for the date and the hour, so that one hour's text can be written many times.
HOUR_MARK = "@"
# Of each hour, the job pauses for this long at its end, as for a checkpoint.
PAUSE_SECONDS = 90
MEMORY_MIB = 61_234
# Duty is weighted by time, and the samples are some milliseconds off the second.
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Format:
    name: str
    header: str
    hour: str
    # From the time, the GPU, its duty in percent, and noise between -1 and 1.
    row: Callable[[str, int, int, float], str]


def smi_row(time: str, gpu: int, duty: int, noise: float) -> str:
    return (
        f"{time}, {gpu}, NVIDIA H100 80GB HBM3, {duty} %, {round(duty * (0.45 + noise / 10))} %, "
        f"{MEMORY_MIB} MiB, 81559 MiB, {120 + duty * (5 + noise / 2):.2f} W, "
        f"{round(45 + duty / 5 + noise)}, {1980 - 15 * round(abs(noise) * duty / 10)} MHz\n"
    )


def dcgm_row(time: str, gpu: int, duty: int, noise: float) -> str:
    sm, tensor, dram = (duty * (part + noise / 20) / 100 for part in (0.85, 0.5, 0.4))
    return (
        f"{time},{gpu},NVIDIA H100 80GB HBM3,{duty},{MEMORY_MIB},"
        f"{120 + duty * (5 + noise / 2):.3f},{round(45 + duty / 5 + noise)},"
        f"{1980 - 15 * round(abs(noise) * duty / 10)},{sm:.6f},{tensor:.6f},{dram:.6f}\n"
    )


FORMATS = [
    Format(
        "nvidia-smi CSV",
        "timestamp, index, name, utilization.gpu [%], utilization.memory [%], memory.used [MiB], "
        "memory.total [MiB], power.draw [W], temperature.gpu, clocks.current.sm [MHz]\n",
        "%Y/%m/%d %H",
        smi_row,
    ),
    Format(
        "DCGM CSV",
        "timestamp,gpu,modelName,DCGM_FI_DEV_GPU_UTIL,DCGM_FI_DEV_FB_USED,DCGM_FI_DEV_POWER_USAGE,"
        "DCGM_FI_DEV_GPU_TEMP,DCGM_FI_DEV_SM_CLOCK,DCGM_FI_PROF_SM_ACTIVE,"
        "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE,DCGM_FI_PROF_DRAM_ACTIVE\n",
        "%Y-%m-%dT%H",
        dcgm_row,
    ),
]


def an_hour(form: Format) -> tuple[bytes, float]:
    """The rows of an hour at 1 Hz, and their mean duty."""
    chance = random.Random(0)
    rows, duties = [], 0
    for second in range(3600):
        late_ms = chance.randrange(20)
        for gpu in range(GPUS):
            duty = 0 if second >= 3600 - PAUSE_SECONDS else min(100, round(chance.gauss(92, 6)))
            time = f"{HOUR_MARK}:{second // 60:02}:{second % 60:02}.{late_ms + 2 * gpu:03}"
            rows.append(form.row(time, gpu, duty, chance.uniform(-1, 1)))
            duties += duty
    return "".join(rows).encode(), duties / len(rows) / 100


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mb: float


def analyze(bench: Bench, path: Path, hours: int, duty: float) -> Cost:
    # GNU time is small. A child of this process would have its memory counted in the peak.
    costs = bench.scratch / "costs"
    command: list[str | Path] = ["time", "-o", costs, "-f", "%e %U %S %M"]
    command += [bench.build / "perstep", "analyze", "--json", path]
    (job,) = json.loads(subprocess.check_output(command))["jobs"]
    device_seconds = sum(row["device_seconds"] for row in job["ledger"])
    answers = {
        "devices": (job["device_count"], GPUS),
        "device-seconds": (device_seconds, hours * 3600 * GPUS),
        "duty": (job["duty"]["value"], duty),
        "peak memory": (job["peak_memory_bytes"], MEMORY_MIB << 20),
    }
    for what, (found, generated) in answers.items():
        if not math.isclose(found, generated, rel_tol=TOLERANCE):
            raise RuntimeError(f"analyze gave {found} for {what}, but {generated} was generated")
    seconds, user, system, kib = map(float, costs.read_text().split())
    return Cost(seconds, user + system, kib * 1024 / MB)


def measure(bench: Bench) -> Iterator[Result]:
    for form in FORMATS:
        text, duty = an_hour(form)
        path, hours, costs = bench.scratch / "recording.csv", 0, []
        with path.open("wb") as file:
            file.write(form.header.encode())
            for size in (FULL_BYTES / 10, FULL_BYTES):
                while file.tell() < size:
                    hour = (START + timedelta(hours=hours)).strftime(form.hour)
                    file.write(text.replace(HOUR_MARK.encode(), hour.encode()))
                    hours += 1
                file.flush()
                costs.append(analyze(bench, path, hours, duty))
        (tenth, full), work = costs, f"`analyze`, 1 GB of {form.name}"
        yield at_least(f"{work}: speed", path.stat().st_size / MB / full.seconds, 100, "MB/s")
        yield at_most(f"{work}: peak RSS", full.peak_mb, 200, "MB")
        versus = "against a tenth of the file"
        yield beside(f"{work}: CPU {versus}", full.cpu_seconds, tenth.cpu_seconds, "s", most=LINEAR)
        yield beside(f"{work}: RSS {versus}", full.peak_mb, tenth.peak_mb, "MB", most=10)

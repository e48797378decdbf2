"""A simulated training node: a job, the scripted NVML library, and other processes."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from results import Bench

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "lab"))
import device

# Thousands of processes that woke at once would stall the machine.
ENDED_AT_ONCE = 50


@contextmanager
def training(folder: Path, ranks: int, workers_per_rank: int) -> Iterator[list[int]]:
    """Runs trainer.py, and gives its ranks' pids."""
    folder.mkdir()
    # The agent knows a launcher by its name.
    (folder / "torchrun").symlink_to(HERE / "trainer.py")
    command = [sys.executable, "-B", f"{folder}/torchrun", str(folder)]
    command += [str(ranks), str(workers_per_rank)]
    pipe = subprocess.PIPE
    with (
        (folder / "errors.log").open("w") as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, cwd=folder) as launcher,
    ):
        assert launcher.stdout
        yield [int(pid) for pid in launcher.stdout.readline().split()]


@contextmanager
def crowd(processes: int) -> Iterator[None]:
    """So many sleeping processes. Should this one die, they end as their pipe closes."""
    waiting, release = os.pipe()
    on_pipe = [(os.POSIX_SPAWN_DUP2, waiting, 0)]
    pids = []
    try:
        for _ in range(processes):
            pids.append(os.posix_spawnp("cat", ["cat"], {}, file_actions=on_pipe))
        yield
    finally:
        for start in range(0, len(pids), ENDED_AT_ONCE):
            for pid in (some := pids[start : start + ENDED_AT_ONCE]):
                os.kill(pid, signal.SIGKILL)
            for pid in some:
                os.waitpid(pid, 0)
        os.close(release)
        os.close(waiting)


class Library:
    """The scripted library for one program, with a busy H100 for each of `pids`."""

    def __init__(self, bench: Bench, folder: Path, pids: list[int]) -> None:
        folder.mkdir()
        self.env = device.install(
            folder,
            bench.build / "libfake_nvml.so",
            timeline=None,
            duty=93,
            duty_samples=[97, 100, 78, 95, 99, 91, 88],
            default_power_limit_watts=700,
            nvlinks=[True] * 18,
        )
        path, self._calls = Path(self.env[device.SCRIPT_VARIABLE]), folder / "calls"
        script = json.loads(path.read_text())
        (gpu,) = script["gpus"]
        gpu["gpm"] |= {"fp16": 3, "fp32": 9, "pcie_tx": 90, "pcie_rx": 700}
        gpu["gpm"] |= {"nvlink_tx": 31_000, "nvlink_rx": 31_000}
        script["gpus"] = [
            gpu | {"uuid": f"{gpu['uuid'][:-2]}{n:02}", "pci_bus": 0x18 + n, "processes": [pid]}
            for n, pid in enumerate(pids)
        ]
        path.write_text(json.dumps(script | {"is_final": True, "call_log": str(self._calls)}))

    def calls_per_second(self, since: float) -> dict[str, float]:
        """By function, from Unix time `since` until now."""
        lines = map(json.loads, self._calls.read_text().split("\n")[:-1])
        first, *_, last = (line for line in lines if line["time_us"] >= since * 1e6)
        seconds = (last["time_us"] - first["time_us"]) / 1e6
        added = Counter(last["calls"]) - Counter(first["calls"])
        return {function: count / seconds for function, count in added.items()}

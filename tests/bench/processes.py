"""Starts the programs under test on loopback, measures them, and stops them."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from results import Bench

MB = 1e6
PATIENCE_SECONDS = 120
# A proxy in the environment must not come between programs on loopback.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def fetch(url: str, body: bytes | None = None, seconds: float = 600) -> bytes:
    with OPENER.open(url, body, seconds) as response:
        return response.read()


def disk_bytes(folder: Path) -> int:
    """What `du` says that the folder takes."""
    # It fails when a file vanishes under it, and still gives the sum of the rest.
    du = subprocess.run(["du", "-sB1", folder], capture_output=True, text=True, check=False)
    return int(du.stdout.split()[0])


class Process:
    """A program with its output in `log`. Leaving its `with` block stops it."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            self.child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env
            )
        self.proc = Path(f"/proc/{self.child.pid}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.child.terminate()
        try:
            self.child.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self.child.kill()
            self.child.wait()

    def wait_until(self, what: str, holds: Callable[[], object], seconds: float = 0) -> None:
        """Polls `holds`, for which a refused connection counts as not yet."""
        deadline = time.monotonic() + (seconds or PATIENCE_SECONDS)
        while self.child.poll() is None and time.monotonic() < deadline:
            try:
                if holds():
                    return
            except OSError:
                pass
            time.sleep(0.02)
        self.stop()
        raise RuntimeError(f"gave up waiting for {what}:\n{self.log.read_text()[-2000:]}")

    def cpu_seconds(self) -> float:
        """User and system time of all its threads, past and present, to the nanosecond."""
        # The id that clock_getcpuclockid(3) gives for a process.
        return time.clock_gettime((~int(self.proc.name) << 3) | 2)

    def _status_mb(self, field: str) -> float:
        status = (self.proc / "status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024 / MB

    def rss_mb(self) -> float:
        return self._status_mb("VmRSS")

    def peak_rss_mb(self) -> float:
        return self._status_mb("VmHWM")

    def descriptors(self) -> int:
        return len(os.listdir(self.proc / "fd"))


class Advisor(Process):
    """`perstep serve` on the store in `folder`. It is listening when this returns."""

    def __init__(
        self, bench: Bench, folder: Path, *flags: str | Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.perstep, self.folder, self.address = bench.build / "perstep", folder, free_address()
        self.url = f"http://{self.address}"
        command: list[str | Path] = [
            self.perstep,
            "serve",
            "--data-dir",
            folder,
            "--listen",
            self.address,
            *flags,
        ]
        super().__init__(command, folder.with_suffix(".log"), env)
        listening = f"listening on {self.url}"
        self.wait_until("the advisor", lambda: listening in self.log.read_text())

    def ask(self, *words: str) -> Any:
        command: list[str | Path] = [self.perstep, *words, "--json", "--advisor", self.url]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


class Victoria(Process):
    """A single-node VictoriaMetrics on the data in `folder`. It is healthy when this returns."""

    def __init__(self, folder: Path, *flags: str) -> None:
        self.folder, self.address = folder, free_address()
        self.url = f"http://{self.address}"
        command = [
            "victoria-metrics",
            f"-storageDataPath={folder}",
            f"-httpListenAddr={self.address}",
            "-retentionPeriod=90d",
            *flags,
        ]
        super().__init__(command, folder.with_suffix(".log"))
        self.wait_until("VictoriaMetrics", lambda: fetch(f"{self.url}/health"))

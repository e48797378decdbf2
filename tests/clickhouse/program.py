"""A server on loopback that cannot outlive the process that started it."""

from __future__ import annotations

import os
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

PATIENCE_SECONDS = 120
# Put before a command, this has the kernel kill it when the thread that started it ends.
TIED = ("setpriv", "--pdeathsig", "KILL")


def reserve_port() -> socket.socket:
    """While it is open, a server can listen on its port, and the kernel gives that to nobody."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class Program:
    """Runs in `folder`, with its output in a file there. It can be killed and started again."""

    def __init__(
        self, command: Sequence[str | Path], folder: Path, answers: Callable[[], object]
    ) -> None:
        self.command, self.folder, self.answers = command, folder, answers
        self.log = folder / "output.log"
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                [*TIED, *self.command],
                cwd=self.folder,
                env=os.environ | {"TZ": "UTC"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.child.poll() is None and time.monotonic() < deadline:
            try:
                if self.answers():
                    return
            except OSError:
                pass
            time.sleep(0.05)
        output = self.log.read_text(errors="replace")[-3000:]
        raise RuntimeError(f"{self.folder.name} did not start:\n{output}")

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

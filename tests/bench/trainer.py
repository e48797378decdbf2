"""Stands in for torchrun with a PyTorch job, as far as the agent can see, at little cost.

Each rank has the threads of a real one, takes a batch from each loader worker in turn through a
pipe, and logs every step as torchtitan does. All of it ends when standard input closes.
Usage: trainer.py FOLDER RANKS WORKERS_PER_RANK. It prints the ranks' pids.
"""

from __future__ import annotations

import itertools
import os
import queue
import select
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

STEP_SECONDS = 0.5
# Of CPU. With much less, the agent would take the workers for idle ones.
BATCH_SECONDS = 0.025
# The threads of CUDA, NCCL, the store and OpenMP, which sleep here.
SLEEPERS = ["cuda00001400006", "cuda-EvtHandlr", "pt_nccl_watchdg", "pt_nccl_heartbt"]
SLEEPERS += ["NCCL Service 0", "NCCL Progress 0", "pt_tcpstore_uv", *["python"] * 14]


def take_name(name: str) -> None:
    Path("/proc/thread-self/comm").write_text(name)


def work(seconds: float) -> None:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def serve(name: str, tasks: queue.SimpleQueue[float]) -> None:
    take_name(name)
    while True:
        work(tasks.get())


def start_thread(name: str) -> queue.SimpleQueue[float]:
    tasks: queue.SimpleQueue[float] = queue.SimpleQueue()
    threading.Thread(target=serve, args=(name, tasks), daemon=True).start()
    return tasks


def start_worker() -> tuple[int, int]:
    """The pipes by which it is asked for a batch, and gives one."""
    (asked, ask), (take, give) = os.pipe(), os.pipe()
    if os.fork():
        return ask, take
    take_name("pt_data_worker")
    while sys.stdin not in select.select([asked, sys.stdin], [], [], 5)[0]:
        if select.select([asked], [], [], 0)[0]:
            os.read(asked, 1)
            work(BATCH_SECONDS)
            os.write(give, bytes(4096))
    os._exit(0)


def rank(workers: int) -> None:
    loader = [start_worker() for _ in range(workers)]
    for name in SLEEPERS:
        start_thread(name)
    backward, pin = start_thread("pt_autograd_0"), start_thread("pt_data_pin")
    for step, (ask, take) in enumerate(itertools.cycle(loader), 1):
        os.write(ask, b".")
        if sys.stdin in select.select([take, sys.stdin], [], [])[0]:
            return
        os.read(take, 4096)
        pin.put(0.0002)
        work(0.001)
        backward.put(0.001)
        time.sleep(STEP_SECONDS - time.monotonic() % STEP_SECONDS)
        now = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S,%f")[:-3]
        print(
            f"[titan] {now} - root - INFO - step: {step}  loss: {2 + 9 / step:.4f}  "
            "memory: 59.80GiB(75.53%)  tps: 16,384  tflops: 412.07  mfu: 41.67%",
            flush=True,
        )


def launch(folder: Path, ranks: int, workers: int) -> None:
    children = []
    for number in map(str, range(ranks)):
        place = {"RANK": number, "LOCAL_RANK": number, "WORLD_SIZE": str(ranks)}
        place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
        place |= {"LOCAL_WORLD_SIZE": str(ranks), "TORCHELASTIC_RUN_ID": folder.name}
        with (folder / f"rank{number}.log").open("w") as log:
            command = [sys.executable, "-B", str(Path(__file__).resolve()), str(workers)]
            children.append(subprocess.Popen(command, stdout=log, env=os.environ | place))
    print(*(child.pid for child in children), flush=True)
    for child in children:
        child.wait()


if __name__ == "__main__":
    if len(sys.argv) == 2:
        rank(int(sys.argv[1]))
    else:
        launch(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))

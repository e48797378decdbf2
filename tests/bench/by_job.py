"""A week's utilization by job, from perstep's ledgers and from VictoriaMetrics's samples."""

from __future__ import annotations

import json
import runpy
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import grpc

from processes import Advisor, Victoria, fetch
from results import Bench, Result, amount, at_most
from seeded import COPY_DEVICES, WEEK, Sample, Seeded, growth

DEVICES, TENTH = 1000, 120
TIMES_FASTER = 10
ROUNDS = 5
# In percent of a device. The peer's samples are whole numbers.
TOLERANCE = 0.2
QUERY = 'avg by (job, copy) (avg_over_time(duty{job!=""}[7d]))'
EXAMPLE = Path(__file__).parents[2] / "contrib/python/costliest_jobs.py"

# Mean duty in percent, by the id of the job that was copied and the number of the copy.
Duties = dict[str, float]


def fastest(ask: Callable[[], Any]) -> tuple[float, Any]:
    """The least time of several rounds, so that files are open and in the kernel's cache."""
    times = []
    for _ in range(ROUNDS):
        began = time.monotonic()
        answer = ask()
        times.append(time.monotonic() - began)
    return min(times), answer


def from_perstep(bench: Bench, store: Seeded) -> tuple[float, Duties]:
    pages = runpy.run_path(str(EXAMPLE))["pages"]
    period = {"start_time": {"seconds": store.end - WEEK}, "end_time": {"seconds": store.end}}
    with (
        Advisor(bench, store.folder) as advisor,
        grpc.insecure_channel(advisor.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        seconds, answer = fastest(
            lambda: list(pages(channel, "ListJobs", period=period, page_size=1000))
        )
    jobs = [job for page in answer for job in page.jobs]
    return seconds, {job.launcher_id or f"{job.id}/0": 100 * job.duty.value for job in jobs}


def fill(victoria: Victoria, sample: Sample, devices: int) -> None:
    """Copies the sample through the native format, which is the fastest to import."""

    def wait_for(copies: int) -> None:
        added = f"\nvm_rows_added_to_storage_total {copies * COPY_DEVICES * WEEK}\n".encode()
        victoria.wait_until("the import", lambda: added in fetch(f"{victoria.url}/metrics"))
        fetch(f"{victoria.url}/internal/force_flush")

    fetch(f"{victoria.url}/api/v1/import", sample.series.read_bytes())
    wait_for(1)
    native = fetch(f"{victoria.url}/api/v1/export/native?match[]=duty")
    for copy in range(1, devices // COPY_DEVICES):
        fetch(f"{victoria.url}/api/v1/import/native?extra_label=copy={copy}", native)
    wait_for(devices // COPY_DEVICES)


def from_peer(victoria: Victoria, end: int) -> tuple[float, Duties]:
    fetch(f"{victoria.url}/internal/force_merge")
    time.sleep(1)
    merged = b"\nvm_active_force_merges 0\n"
    victoria.wait_until("the merge", lambda: merged in fetch(f"{victoria.url}/metrics"), 1800)
    # Neither side answers from a cache of results.
    url = f"{victoria.url}/api/v1/query?{urlencode({'query': QUERY, 'time': end, 'nocache': 1})}"
    seconds, answer = fastest(lambda: json.loads(fetch(url)))
    rows = [(row["metric"], float(row["value"][1])) for row in answer["data"]["result"]]
    return seconds, {f"{labels['job']}/{labels.get('copy', 0)}": duty for labels, duty in rows}


def measure(bench: Bench, sample: Sample) -> Iterator[Result]:
    tenth, store = sample.repeated(TENTH), sample.repeated(DEVICES)
    # Loading 600 million samples takes minutes, so the short run scales up the peer's time.
    held = TENTH if bench.check else DEVICES
    with Victoria(bench.scratch / "victoria", "-search.maxQueryDuration=10m") as victoria:
        fill(victoria, sample, held)
        peer_seconds, peer_duties = from_peer(victoria, store.end)
    peer_seconds *= DEVICES / held
    tenth_seconds, tenth_duties = from_perstep(bench, tenth)
    seconds, duties = from_perstep(bench, store)

    yield Result(
        f"A week's utilization by job, {DEVICES:,} devices and {len(duties):,} jobs",
        f"{amount(seconds, 's')} ({peer_seconds / seconds:.3g}× as fast)",
        amount(peer_seconds, "s") + (f", scaled up from {held} devices" if bench.check else ""),
        f"at least {TIMES_FASTER}× as fast",
        peer_seconds >= TIMES_FASTER * seconds,
    )
    expected = (tenth_duties if bench.check else duties).keys()
    if peer_duties.keys() != expected or len(duties) * TENTH != len(tenth_duties) * DEVICES:
        raise RuntimeError(f"perstep lists {len(duties)} jobs, and the peer {len(peer_duties)}")
    apart = max(abs(duties[job] - duty) for job, duty in peer_duties.items())
    yield at_most("The same: largest difference from the peer's duty", apart, TOLERANCE, "points")
    yield growth("The same: time", seconds / DEVICES, tenth_seconds / TENTH)

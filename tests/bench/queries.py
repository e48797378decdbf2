"""Queries over a week of a large fleet, and the restart of its advisor."""

from __future__ import annotations

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import by_job
from processes import Advisor, disk_bytes, fetch
from results import Bench, Result, amount, at_most
from seeded import COPY_DEVICES, HOUR, WEEK, Sample, Seeded, growth
from stepped import WARM_SECONDS, load, totals

DEVICES, JOBS = 10_000, 50_000
JOB_PAGES = 40
# A head is sealed after 15 minutes. The short run has no time to fill one.
HEAD_SECONDS, SHORT_RUN_HEAD_SECONDS = 840, 60
LONGEST_LOAD_SECONDS = 600
# Ingest goes on beside the queries if no batch is answered later than this after it was due.
MOST_WAIT_MS = 1000
PRICES = """
[[price]]
accelerator = "h100"
labels = { pool = "committed" }
terms = "committed"
usd_per_device_hour = 3.9
"""


@dataclass
class Figures:
    """Times are in seconds."""

    jobs: int = 0
    opening: float = 0
    report: float = 0
    peak_mb: float = 0
    overview: float = 0
    typical_page: float = 0
    slowest_page: float = 0
    longest_wait: float = 0
    head_mb: float = 0
    restart: float = 0


def timed(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def send(bench: Bench, advisor: Advisor, devices: int, from_s: float, seconds: int) -> None:
    totals(load(bench, devices, int(from_s * 1000), seconds, "advisor", advisor.address))


def job_page(advisor: Advisor, job: str) -> float:
    began = time.monotonic()
    page = fetch(f"{advisor.url}/jobs/{job}")
    if b"On other accelerators" not in page or b"There is no comparison" in page:
        raise RuntimeError(f"the page of job {job} is incomplete")
    return time.monotonic() - began


def report(advisor: Advisor, store: Seeded, figures: Figures) -> None:
    began = time.monotonic()
    made = advisor.ask("report")
    figures.report, figures.peak_mb = time.monotonic() - began, advisor.peak_rss_mb()
    figures.jobs = made["total"]["job_count"]
    # The last 7 days may begin an hour into the seeded week, and end with the load's minutes.
    hours = made["total"]["usage"]["device_seconds"] / store.devices / HOUR
    whole = abs(hours - WEEK / HOUR) < 2 and figures.jobs >= JOBS * store.devices // DEVICES
    if not (
        whole
        and "previous" in made
        and made["recommendation_count"] > store.devices // COPY_DEVICES
    ):
        raise RuntimeError(f"the report is incomplete: {str(made)[:2000]}")


def during_ingest(bench: Bench, store: Seeded) -> Figures:
    figures, config = Figures(), bench.scratch / "advisor.toml"
    config.write_text(PRICES)
    with Advisor(bench, store.folder, "--config", config) as advisor:
        # An advisor that has been running has its partitions open, and a head partly filled.
        figures.opening = timed(lambda: fetch(f"{advisor.url}/nodes/sim-0-0?since=15d"))
        now = time.time()
        flags = ["--speed=1", "advisor", advisor.address, "--until-eof"]
        live = load(bench, store.devices, int(now * 1000), LONGEST_LOAD_SECONDS, *flags)
        with subprocess.Popen(live, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sender:
            time.sleep(WARM_SECONDS)
            report(advisor, store, figures)
            pages = [job_page(advisor, job) for job in store.jobs[:JOB_PAGES]]
            figures.typical_page, figures.slowest_page = statistics.median(pages), max(pages)
            figures.overview = timed(lambda: fetch(advisor.url))
            if sender.poll() is not None:
                raise RuntimeError("the load ended before the queries")
            sent = json.loads(sender.communicate()[0])
        figures.longest_wait = (sent["behind_ms"] + sent["max_ms"]) / 1000
        seconds = SHORT_RUN_HEAD_SECONDS if bench.check else HEAD_SECONDS
        send(bench, advisor, store.devices, now - seconds, seconds)
        advisor.child.kill()
    figures.head_mb = disk_bytes(store.folder / "head") / 1e6

    began = time.monotonic()
    with Advisor(bench, store.folder, "--config", config) as advisor:
        send(bench, advisor, 1, time.time() - 10, 10)
        job_page(advisor, store.jobs[0])
        figures.restart = time.monotonic() - began
    return figures


def measure(bench: Bench) -> Iterator[Result]:
    sample = Sample(bench)
    yield from by_job.measure(bench, sample)
    tenth, full = (during_ingest(bench, sample.repeated(n)) for n in (DEVICES // 10, DEVICES))

    work = f"The weekly report, {DEVICES:,} devices and {full.jobs:,} jobs, during ingest"
    yield at_most(work, full.report, 10, "s")
    yield growth("The same: time", full.report / 10, tenth.report)
    yield at_most("The same: the advisor's peak RSS", full.peak_mb, 1000, "MB")
    yield growth("The same: peak RSS", full.peak_mb / 10, tenth.peak_mb, most=1)
    yield Result("The overview page, meanwhile", amount(full.overview, "s"))
    yield Result("A job's page, meanwhile: the median", amount(1000 * full.typical_page, "ms"))
    yield at_most(f"The same: the slowest of {JOB_PAGES}", 1000 * full.slowest_page, 200, "ms")
    yield growth("The same: the median", full.typical_page / 10, tenth.typical_page)
    work = "The slowest acknowledgement, meanwhile"
    yield at_most(work, 1000 * full.longest_wait, MOST_WAIT_MS, "ms")
    work = f"Restart after kill -9, {DEVICES:,} devices and a head of {amount(full.head_mb, 'MB')}"
    yield at_most(work, full.restart, 5, "s")
    yield growth("The same: time", full.restart / 10, tenth.restart)
    yield Result("Opening two weeks of ledgers for the first time", amount(full.opening, "s"))

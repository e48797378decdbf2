"""The CPU and the disk of a store in ClickHouse. docs/performance.md gives the method."""

from __future__ import annotations

import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ingest import HOUR_MS, MINUTE_MS, PHASE_MS, SUMS, check_ledgers
from processes import MB, Process, fetch
from results import Bench, Result, amount
from stepped import Stepped, load, settle, totals

DEVICES = 10_000
# For the CPU, a fleet this many times smaller sends this many times faster. Inserts are as large.
SPEED = 5
DISK_DEVICES = 32
# So much of their time is sent between two rounds of upkeep.
PART_SECONDS = 1200
RAW_TABLES = ("samples", "batches")
SERVE = Path(__file__).resolve().parent.parent / "clickhouse" / "serve.py"
LONGEST_SECONDS = 4 * 3600


class ClickHouse(Process):
    """A single server, of the layout `single` or `chdb`. It answers when this returns."""

    def __init__(self, bench: Bench, layout: str, name: str) -> None:
        command = [sys.executable, "-B", str(SERVE), f"--layout={layout}", str(LONGEST_SECONDS)]
        env = os.environ | {"TMPDIR": str(bench.scratch)}
        super().__init__(command, bench.scratch / f"{name}-server.log", env)
        self.wait_until("ClickHouse", lambda: self.log.read_text().endswith("\n\n"))
        self.url = self.log.read_text().split("PERSTEP_TEST_CLICKHOUSE=")[1].split()[0]
        # The script's only child is the server, and that is what is measured.
        pid = int((self.proc / "task" / self.proc.name / "children").read_text())
        self.proc = Path(f"/proc/{pid}")
        self.config = bench.scratch / f"{name}.toml"
        self.config.write_text(f"store = 'clickhouse'\n[clickhouse]\nurls = ['{self.url}']\n")
        self.name = "ClickHouse " + ".".join(self.rows("SELECT version()")[0][0].split(".")[:2])

    def rows(self, sql: str) -> list[list[str]]:
        text = fetch(f"{self.url}/?wait_end_of_query=1", sql.encode(), 3600).decode()
        return [line.split("\t") for line in text.splitlines()]

    def await_rest(self) -> None:
        """Waits for merges, and for queries, which a skip of the advisor's timers would time out."""
        quiet = 0

        def has_rested() -> bool:
            nonlocal quiet
            time.sleep(0.5)
            queries = self.rows("SELECT elapsed FROM system.processes")
            busy = len(queries) > 1 or self.rows("SELECT table FROM system.merges")
            quiet = 0 if busy else quiet + 1
            return quiet == 4

        self.wait_until("its merges and queries", has_rested, 600)

    def table_bytes(self) -> dict[str, int]:
        """What each table takes once all its parts are merged."""
        for (table,) in self.rows("SHOW TABLES FROM perstep"):
            self.rows(f"OPTIMIZE TABLE perstep.{table} FINAL")
        sizes = self.rows(
            "SELECT table, sum(bytes_on_disk) AS size FROM system.parts "
            "WHERE database = 'perstep' AND active GROUP BY table ORDER BY size DESC"
        )
        return {table: int(size) for table, size in sizes}


def verify(server: ClickHouse, advisor: Stepped, sent: Any) -> None:
    """Fails unless the tables hold each sample once, and the ledgers every device-second."""
    metrics = server.rows(
        "SELECT name FROM system.columns "
        "WHERE database = 'perstep' AND table = 'samples' AND type LIKE 'Nullable%'"
    )
    counts = " + ".join(f"count(`{name}`)" for (name,) in metrics)
    found = server.rows(f"SELECT {counts}, count(duty), sum(duty) FROM perstep.samples")[0]
    expected = [str(sent[name]) for name in ("samples", "duty_samples", "duty_sum")]
    if found != expected:
        raise RuntimeError(f"samples, those of duty and their sum are {found}, not {expected}")
    server.await_rest()
    advisor.stepped_at = time.monotonic()
    check_ledgers(advisor, Counter({name: sent[name] for name in SUMS}))
    advisor.require_no_error()


def cpu(bench: Bench) -> Iterator[Result]:
    # The long run holds the close of an hour, and the rebuilding of its ledgers as it fills.
    minutes = 2 if bench.check else 70
    from_ms = (int(time.time() * 1000) // HOUR_MS - 2) * HOUR_MS + PHASE_MS
    devices, sent = DEVICES // SPEED, Counter[str]()
    with (
        ClickHouse(bench, "single", "cpu") as server,
        Stepped(bench, bench.scratch / "cpu", "--config", server.config) as advisor,
    ):
        before = advisor.cpu_seconds(), server.cpu_seconds()
        flags = [f"--speed={SPEED}", "advisor", advisor.address]
        for minute in range(minutes):
            part = totals(load(bench, devices, from_ms + minute * MINUTE_MS, 60, *flags))
            sent.update({name: part[name] for name in SUMS})
            advisor.step()
            advisor.await_upkeep()
        server.await_rest()
        advisor.stepped_at = time.monotonic()
        check_ledgers(advisor, sent)
        server.await_rest()
        used = advisor.cpu_seconds() - before[0], server.cpu_seconds() - before[1]
        verify(server, advisor, sent)

    work = f"Ingest of {minutes} minutes of {devices:,} devices into {server.name}"
    for whose, seconds in [("the advisor", used[0]), ("ClickHouse", used[1]), ("both", sum(used))]:
        rate = amount(sent["samples"] / seconds / 1e6, "M")
        yield Result(f"{work}: samples for each CPU-second of {whose}", rate)


def live(bench: Bench) -> Iterator[Result]:
    minutes = 1 if bench.check else 4
    with (
        ClickHouse(bench, "single", "live") as server,
        Stepped(bench, bench.scratch / "live", "--config", server.config) as advisor,
    ):
        # The load ends just before an upkeep, which summarises the last of it.
        seconds, from_ms = 60 * minutes - 5, int(time.time() * 1000)
        sent = totals(
            load(bench, DEVICES, from_ms, seconds, "--speed=1", "advisor", advisor.address)
        )
        if time.monotonic() - advisor.stepped_at > 60 * minutes:
            raise RuntimeError(f"the advisor did not keep up with {DEVICES:,} devices")
        advisor.wait_until("upkeep", lambda: advisor.events()["upkeep"] > minutes, 600)
        peaks = advisor.peak_rss_mb(), server.peak_rss_mb()
        verify(server, advisor, sent)

    work = f"Ingest of {DEVICES:,} devices into {server.name}"
    waits = " and ".join(amount(sent[name], "ms") for name in ("p50_ms", "p99_ms"))
    yield Result(f"{work}: acknowledgement median and p99", waits)
    sizes = " and ".join(amount(peak, "MB") for peak in peaks)
    yield Result(f"{work}: peak RSS of the advisor and of ClickHouse", sizes)


def disk(bench: Bench, layout: str) -> Iterator[Result]:
    hours = 1 if bench.check else 24
    from_ms = (int(time.time() * 1000) // HOUR_MS - hours - 1) * HOUR_MS
    with (
        ClickHouse(bench, layout, layout) as server,
        Stepped(bench, bench.scratch / layout, "--config", server.config) as advisor,
    ):
        sent: Counter[str] = Counter()
        for start_ms in range(from_ms, from_ms + hours * HOUR_MS, PART_SECONDS * 1000):
            command = load(bench, DISK_DEVICES, start_ms, PART_SECONDS, "advisor", advisor.address)
            part = totals(command)
            sent.update({name: part[name] for name in SUMS})
            advisor.step()
            advisor.await_upkeep()
            settle(advisor)
        verify(server, advisor, sent)
        advisor.stop()
        sizes = server.table_bytes()

    raw = sum(sizes[table] for table in RAW_TABLES) / sent["samples"]
    yield Result(f"Disk per raw sample in {server.name}", amount(raw, "B"))
    device_days = DISK_DEVICES * hours / 24
    each = (f"{table} {amount(size / device_days / MB, 'MB')}" for table, size in sizes.items())
    yield Result(f"Disk for a device-day in {server.name}", ", ".join(each))


def run(bench: Bench) -> Iterator[Result]:
    yield from cpu(bench)
    yield from live(bench)
    for layout in ("single", "chdb"):
        yield from disk(bench, layout)

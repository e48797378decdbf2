"""Months of seals, retention and queries in one process, whose memory, descriptors and disk must level off."""

from __future__ import annotations

import time
from collections.abc import Iterator

from hurried import DAY, Hurried, send
from processes import MB, disk_bytes, fetch
from results import Bench, Result, amount

DEVICES = 32
STEPS_A_DAY = 4
SENT_SECONDS = 120
# With a week's partition on top, every tier is full within the first quarter of the shortest run.
CONFIG = "[retention]\nevidence_days = 10\nledger_days = 10\n"
TIERS = ("head", "blocks", "evidence", "ledgers")
# What is watched, with its unit, and the factor and the amount by which it may grow. A tier that
# never expired would double. The two small databases grow and shrink by sled's segments of
# 0.5 MB, so their peak may rise by two.
GAUGES = [
    ("memory", "MB", 1.15, 0),
    ("descriptors", "", 1.1, 0),
    ("disk of the tiers", "MB", 1.15, 0),
    ("disk of meta and documents", "MB", 1, 1.2),
]


def query(advisor: Hurried) -> None:
    if not advisor.ask("jobs")["jobs"]:
        raise RuntimeError("the advisor lists no job")
    for command in ("fleet", "nodes", "advice", "report"):
        advisor.ask(command)
    for page in ("/", "/metrics"):
        fetch(advisor.url + page)


def run(bench: Bench) -> Iterator[Result]:
    weeks = 12 if bench.check else 48
    config = bench.scratch / "advisor.toml"
    config.write_text(CONFIG)
    readings: list[tuple[float, ...]] = []
    with Hurried(bench, "soak", int(time.time()), "--config", config) as advisor:
        for _ in range(weeks * 7):
            for _ in range(STEPS_A_DAY):
                now_s = advisor.now_s()
                send(bench, DEVICES, now_s - SENT_SECONDS, now_s, "advisor", advisor.address)
                advisor.skip(DAY // STEPS_A_DAY)
            query(advisor)
            disks = (
                sum(disk_bytes(advisor.folder / part) for part in parts) / MB
                for parts in (TIERS, ("meta", "documents"))
            )
            readings.append((advisor.rss_mb(), advisor.descriptors(), *disks))
        held = advisor.verified()

    events, quarter = advisor.events(), len(readings) // 4
    expired = {tier: events[tier] for tier in ("blocks", "evidence", "ledgers")}
    counts = ", ".join(f"{count} of {tier}" for tier, count in expired.items())
    yield Result(
        f"Soak of {weeks} weeks",
        f"{events['sealed']} seals; partitions expired: {counts}",
        target=f"at least {weeks // 2} of each",
        met=min(events["sealed"], *expired.values()) >= weeks // 2,
    )
    yield Result("Soak: jobs and documents at the end", f"{held['job']}, {held['document']}")
    for (gauge, unit, growth, more), values in zip(
        GAUGES, zip(*readings, strict=True), strict=True
    ):
        early, late = max(values[quarter : 2 * quarter]), max(values[-quarter:])
        yield Result(
            f"Soak: peak {gauge} in the second quarter, and in the last",
            f"{amount(early, unit)}, {amount(late, unit)}",
            target=f"at most {more} {unit} more" if more else f"at most {growth:g}×",
            met=late <= early * growth + more,
        )

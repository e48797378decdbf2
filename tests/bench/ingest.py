"""Samples for each CPU-second, beside VictoriaMetrics. docs/performance.md gives the method."""

from __future__ import annotations

import json
import math
import subprocess
import time
import urllib.parse
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from processes import Victoria, fetch
from results import Bench, Result, amount, at_most, beside
from stepped import BATCH_SECONDS, NODE_DEVICES, WARM_SECONDS, Stepped, load, settle, totals

DEVICES = 10_000
MINUTE_MS, HOUR_MS = 60_000, 3_600_000
# A pass repeats the unfinished minute of the pass before. This far into one, that costs the mean.
PHASE_MS = 45_000
SUMS = ("batches", "samples", "duty_samples", "duty_sum")
# Enough for the ledgers of any fleet to be rebuilt.
REST_MINUTES = 11
# A sender that lags puts fewer batches into the time that is measured, which would flatter intake.
MOST_BEHIND_MS = 1000


@dataclass(frozen=True)
class Costs:
    # CPU-seconds for each second of data: to take and store it, and for all that follows.
    intake: float
    upkeep: float
    samples_a_second: float
    rss_mb: float
    live: Any

    def rate(self) -> float:
        return self.samples_a_second / (self.intake + self.upkeep) / 1e6


def check_ledgers(advisor: Stepped, sent: Counter[str]) -> None:
    advisor.step(REST_MINUTES)
    advisor.await_upkeep()
    total = advisor.ask("fleet")["fleet"]["total"]
    found = total["device_seconds"], total["duty"]["value"]
    seconds = sent["batches"] * BATCH_SECONDS * NODE_DEVICES
    expected = seconds, sent["duty_sum"] / sent["duty_samples"] / 1e4
    if not (math.isclose(found[0], expected[0]) and abs(found[1] - expected[1]) < 0.001):
        raise RuntimeError(f"the advisor has {found} as device-seconds and duty, not {expected}")


def advisor_costs(bench: Bench, devices: int, hour_ms: int) -> Costs:
    least_minutes, quiet, busy = (10, 12, 15) if bench.check else (70, 30, 30)
    # The long run begins an hour earlier, so that it holds the close of an hour.
    from_ms = hour_ms + PHASE_MS - (0 if bench.check else HOUR_MS)
    must_seal, minutes, upkeep = devices == DEVICES, 0, 0.0
    sent: Counter[str] = Counter()
    with Stepped(bench, bench.scratch / f"advisor-{devices}") as advisor:
        to_advisor = ["advisor", advisor.address]
        while True:
            minute = totals(load(bench, devices, from_ms + minutes * MINUTE_MS, 60, *to_advisor))
            sent.update({name: minute[name] for name in SUMS})
            minutes += 1
            seal_is_due = len(list((advisor.folder / "head").iterdir())) > 1
            settle(advisor)
            # The last round of upkeep is kept for the stretch at real time.
            if minutes >= least_minutes and (seal_is_due or not must_seal):
                break
            before = advisor.cpu_seconds()
            advisor.step()
            advisor.await_upkeep()
            settle(advisor)
            upkeep += advisor.cpu_seconds() - before

        seconds, seals = WARM_SECONDS + quiet + busy, advisor.events()["sealed"]
        command = load(
            bench, devices, from_ms + minutes * MINUTE_MS, seconds, "--speed=1", *to_advisor
        )
        with subprocess.Popen(command, stdout=subprocess.PIPE) as fleet:
            time.sleep(WARM_SECONDS)
            began, before = time.monotonic(), advisor.cpu_seconds()
            time.sleep(quiet)
            stepped, used = time.monotonic(), advisor.cpu_seconds()
            intake = (used - before) / (stepped - began)
            advisor.step()
            live = json.loads(fleet.communicate()[0])
            sending = time.monotonic() - stepped
        advisor.await_upkeep()
        settle(advisor)
        upkeep += advisor.cpu_seconds() - used - intake * sending
        if must_seal and advisor.events()["sealed"] == seals:
            raise RuntimeError("the stretch at real time had no seal")
        if live["behind_ms"] > MOST_BEHIND_MS:
            raise RuntimeError(f"the machine is too busy to send at real time: {live}")
        rss_mb = advisor.peak_rss_mb()
        sent.update({name: live[name] for name in SUMS})
        check_ledgers(advisor, sent)
        # Upkeep that fails costs little.
        advisor.require_no_error()
    return Costs(intake, upkeep / minutes / 60, live["samples"] / seconds, rss_mb, live)


def victoria_rates(bench: Bench, hour_ms: int) -> tuple[float, float, float]:
    """Millions of samples for each CPU-second, sent singly and grouped, and its peak RSS."""
    from_ms, rates = hour_ms + PHASE_MS, []
    sent: Counter[str] = Counter()
    measured = 30 if bench.check else 300
    with Victoria(bench.scratch / "victoria") as victoria:
        # The first run makes the series, which is done once and is not charged.
        for seconds, flags in [(10, []), (measured, []), (measured // 3, ["--grouped"])]:
            before = victoria.cpu_seconds()
            run = totals(
                load(bench, DEVICES, from_ms, seconds, "victoria", victoria.address, *flags)
            )
            fetch(f"{victoria.url}/internal/force_flush")
            settle(victoria)
            rates.append(run["samples"] / (victoria.cpu_seconds() - before) / 1e6)
            sent.update({name: run[name] for name in SUMS})
            from_ms += seconds * 1000
        rss_mb = victoria.peak_rss_mb()
        for name, function in [("duty_samples", "count_over_time"), ("duty_sum", "sum_over_time")]:
            query = {"query": f"sum({function}(gpu_duty[1h]))", "time": from_ms // 1000 + 1}
            url = f"{victoria.url}/api/v1/query?nocache=1&{urllib.parse.urlencode(query)}"
            found = float(json.loads(fetch(url))["data"]["result"][0]["value"][1])
            if not math.isclose(found, sent[name]):
                raise RuntimeError(f"VictoriaMetrics has {found} as {name}, not {sent[name]}")
    return rates[1], rates[2], rss_mb


def ingest(bench: Bench) -> Iterable[Result]:
    hour_ms = int(time.time() * 1000) // HOUR_MS * HOUR_MS
    peer, grouped, peer_mb = victoria_rates(bench, hour_ms)
    whole = advisor_costs(bench, DEVICES, hour_ms)
    work, unit = f"Ingest of {DEVICES:,} devices", "M"
    yield beside(f"{work}: samples for each CPU-second", whole.rate(), peer, unit, least=2.5)
    yield Result(
        "The same, with a batch's samples grouped by series for the peer",
        f"{amount(whole.rate(), unit)} ({whole.rate() / grouped:.3g}×)",
        amount(grouped, unit),
    )
    shares = [amount(100 * share, "%") for share in (whole.intake, whole.upkeep)]
    yield Result(f"{work}: share of a core for intake, and for upkeep", " and ".join(shares))
    memory = at_most(f"{work}: peak RSS", whole.rss_mb, 512, "MB")
    yield replace(memory, peer=amount(peer_mb, "MB"))
    yield at_most(f"{work}: acknowledgement p99, across a seal", whole.live["p99_ms"], 100, "ms")

    tenth = advisor_costs(bench, DEVICES // 10, hour_ms)
    growth = (whole.intake + whole.upkeep) / (tenth.intake + tenth.upkeep)
    yield at_most("Ingest of ten times the devices: CPU", growth, 10, "times")
    yield at_most("Ingest of ten times the devices: RSS", whole.rss_mb / tenth.rss_mb, 10, "times")

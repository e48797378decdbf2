"""The disk that a raw sample takes, and that 90 days take, beside VictoriaMetrics."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator

from hurried import DAY, Hurried, send
from processes import MB, Victoria, disk_bytes, fetch
from results import Bench, Result, amount, at_most, beside

DEVICES = 128
WIDE_DEVICES = 1024
DAYS = 90
# The most days that each tier holds by then, with default retention and a partition about to expire.
KEPT_DAYS = {"blocks": 3.5, "evidence": 15, "ledgers": DAYS, "meta": DAYS, "documents": DAYS}


def victoria_bytes(bench: Bench, from_s: int, to_s: int, samples: int) -> int:
    with Victoria(bench.scratch / "victoria") as peer:
        send(bench, DEVICES, from_s, to_s, "victoria", peer.address, "--grouped")

        def stored() -> int:
            fetch(f"{peer.url}/internal/force_flush")
            metrics = fetch(f"{peer.url}/metrics").decode()
            return sum(map(int, re.findall(r'\nvm_rows{type="storage/\w+"} (\d+)', metrics)))

        peer.wait_until(f"it to hold {samples} samples", lambda: stored() == samples)
        fetch(f"{peer.url}/internal/force_merge")
        merged = re.compile("forced merge .* successfully finished")
        peer.wait_until("its merge", lambda: merged.search(peer.log.read_text()), 600)
    return disk_bytes(peer.folder / "data")


def slow_tiers(bench: Bench, from_s: int) -> dict[str, float]:
    """MB for a device-day. They grow by the hour and the job, so a batch now and then fills them."""
    seconds = DAY // 2 if bench.check else 4 * DAY
    with Hurried(bench, "wide", from_s) as advisor:
        while (now_s := advisor.now_s()) < from_s + seconds:
            send(bench, WIDE_DEVICES, now_s - 5, now_s, "advisor", advisor.address)
            advisor.skip(600)
        sizes = {
            tier: disk_bytes(advisor.folder / tier) for tier in ("ledgers", "meta", "documents")
        }
        advisor.verified()
    return {tier: size * DAY / seconds / WIDE_DEVICES / MB for tier, size in sizes.items()}


def run(bench: Bench) -> Iterator[Result]:
    seconds = DAY // 6 if bench.check else DAY
    # Upkeep then falls in the middle of a minute, which is written twice, as nearly all are.
    from_s = sent_s = (int(time.time()) // DAY - 2) * DAY + 30
    samples = head = 0
    tenth: tuple[int, float] | None = None
    with Hurried(bench, "dense", from_s) as advisor:
        while sent_s < from_s + seconds:
            advisor.skip(60)
            until_s = min(advisor.now_s(), from_s + seconds)
            samples += send(bench, DEVICES, sent_s, until_s, "advisor", advisor.address)
            sent_s = until_s
            head = max(head, disk_bytes(advisor.folder / "head"))
            if not tenth and sent_s >= from_s + seconds // 10:
                tenth = disk_bytes(advisor.folder), advisor.peak_rss_mb()
        whole = disk_bytes(advisor.folder), advisor.peak_rss_mb()
        # The last head is noticed, and then sealed.
        advisor.skip(60)
        advisor.skip(15 * 60)
        sizes = {tier: disk_bytes(advisor.folder / tier) for tier in ("blocks", "evidence")}
        unsealed = list((advisor.folder / "head").iterdir())
        stored = advisor.verified()["raw sample"]
    if stored != samples or unsealed or not tenth:
        raise RuntimeError(f"{samples} samples were sent, {stored} stored; heads left: {unsealed}")

    peer = victoria_bytes(bench, from_s, sent_s, samples)
    yield beside("Disk per raw sample", sizes["blocks"] / samples, peer / samples, "B", most=1.5)
    scale = DAY / seconds / DEVICES / MB
    daily = {tier: size * scale for tier, size in sizes.items()} | slow_tiers(bench, from_s)
    kept = sum(daily[tier] * days for tier, days in KEPT_DAYS.items()) + head / DEVICES / MB
    yield beside(f"Disk for {DAYS} days, a device", kept, peer * scale * DAYS, "MB", most=0.2)
    each = ", ".join(f"{tier} {amount(size, 'MB')}" for tier, size in daily.items())
    yield Result("Disk for a device-day", each, amount(peer * scale, "MB"))
    yield Result("The largest head, a device", amount(head / DEVICES / MB, "MB"))
    for what, large, small in zip(("Disk", "Memory"), whole, tenth, strict=True):
        yield at_most(f"{what} after ten times as long", large / small, 10, "times")

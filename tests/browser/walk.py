"""Walks every page of a dashboard in headless Chromium, and fails on whatever is broken.

Each page is checked in light and dark, at a laptop's width and a phone's. The faults are a console
error, a failed or off-origin request, a status other than 200 and sideways overflow.
"""

import argparse
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, urldefrag, urlsplit

import chromium

WIDTHS = {"laptop": 1280, "phone": 390}
SCHEMES = ["light", "dark"]
# A site with more addresses than this is making them up as it goes.
MOST_ADDRESSES = 400
# What a walk of the demo must reach, so that a lost link cannot pass for a clean walk.
DEMO_PAGES = [r"^/jobs/\w+$", r"^/jobs\?.*sort=", r"^/jobs\?.*q=\w", r"^/nodes", r"^/report"]

# Its links, and its search forms filled in: with a word on the page, and with markup.
ADDRESSES = """(() => {
  const found = [...document.querySelectorAll('a[href]')]
    .map(a => new URL(a.getAttribute('href'), location).href);
  const word = document.querySelector('td a')?.textContent.match(/\\w+/)?.[0] ?? 'a';
  for (const form of [...document.forms].filter(form => form.method === 'get')) {
    for (const input of form.querySelectorAll('input[type=search], input[type=text]')) {
      for (const text of [word, '"><script>alert(1)</script>']) {
        const [url, fields] = [new URL(form.action), new FormData(form)];
        fields.set(input.name, text);
        url.search = new URLSearchParams(fields);
        found.push(url.href);
      }
    }
  }
  return found;
})()"""
# With everything unfolded, since a reader may unfold it.
OVERFLOW = """(() => {
  const [page, folded] = [document.documentElement, document.querySelectorAll('details:not([open])')];
  const excess = () => page.scrollWidth - page.clientWidth;
  const before = excess();
  folded.forEach(details => details.open = true);
  const after = excess();
  folded.forEach(details => details.open = false);
  return Math.max(before, after);
})()"""


@dataclass
class Walk:
    # Paths with their queries, in the order opened.
    visited: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def traits(address: str) -> set[tuple[str, ...]]:
    """An address is opened if one of these is new: every path, and every value of every parameter
    once for each kind of page. All their combinations would be thousands of pages."""
    parts = urlsplit(address)
    kind = re.sub(r"(?<=.)/.+", "/*", parts.path)
    return {(parts.path,), *((kind, *pair) for pair in parse_qsl(parts.query))}


def inspect(tab: chromium.Tab, address: str, shots: Path | None) -> Iterator[str]:
    for device, width in WIDTHS.items():
        for scheme in SCHEMES:
            tab.emulate(width, scheme)
            if (excess := tab.evaluate(OVERFLOW)) > 0:
                yield f"overflow: {excess} px too wide on a {device} in {scheme}"
            if shots:
                name = re.sub(r"\W+", "-", address).strip("-")[:100] or "home"
                (shots / f"{name}.{device}.{scheme}.png").write_bytes(tab.screenshot())


def walk(origin: str, shots: Path | None = None, only: list[str] | None = None) -> Walk:
    result, waiting, seen = Walk(), deque(only or ["/"]), traits("/")
    with chromium.tab(origin) as tab:
        while waiting and len(result.visited) < MOST_ADDRESSES:
            address = waiting.popleft()
            result.visited.append(address)
            load = tab.open(origin + address)
            if load.is_page:
                load.faults.extend(list(inspect(tab, address, shots)))
                for url in [] if only else tab.evaluate(ADDRESSES):
                    link = urldefrag(url).url.removeprefix(origin)
                    if url.startswith(origin + "/") and not traits(link) <= seen:
                        seen |= traits(link)
                        waiting.append(link)
            result.faults += [f"{address}: {fault}" for fault in dict.fromkeys(load.faults)]
    if waiting:
        result.faults.append(f"there are more than {MOST_ADDRESSES} addresses, as {waiting[0]}")
    return result


@contextmanager
def demo(perstep: str) -> Iterator[str]:
    """Runs `perstep demo`, and gives its origin once it serves."""
    with subprocess.Popen(
        [perstep, "demo"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stderr
            said = ""
            for line in process.stderr:
                said += line
                address = re.search(r"(127\.0\.0\.1:\d+)", said)
                if address and "Ctrl-C" in said:
                    threading.Thread(target=process.stderr.read, daemon=True).start()
                    yield f"http://{address[1]}"
                    return
            raise SystemExit(f"the demo ended without serving:\n{said}")
        finally:
            process.terminate()
            process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    site = parser.add_mutually_exclusive_group(required=True)
    site.add_argument("--demo", metavar="PERSTEP", help="start this binary's demo, and walk that")
    site.add_argument("--url", help="walk an advisor on this machine, as http://127.0.0.1:7457")
    parser.add_argument("--screenshots", type=Path, metavar="DIR", help="save four of each page")
    parser.add_argument("--only", nargs="+", metavar="PATH", help="open these and follow no link")
    args = parser.parse_args()
    if args.screenshots:
        args.screenshots.mkdir(parents=True, exist_ok=True)
    with demo(args.demo) if args.demo else nullcontext(args.url.rstrip("/")) as origin:
        result = walk(origin, args.screenshots, args.only)
    for pattern in DEMO_PAGES if args.demo and not args.only else []:
        if not any(re.search(pattern, address) for address in result.visited):
            result.faults.append(f"no link led to {pattern}")
    for fault in result.faults:
        print(fault, file=sys.stderr)
    print(f"opened {len(result.visited)} addresses and found {len(result.faults)} faults")
    return 1 if result.faults else 0


if __name__ == "__main__":
    sys.exit(main())

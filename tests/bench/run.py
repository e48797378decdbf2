"""Runs the benchmarks and prints their table. tests/bench.sh builds and installs what they need."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import agent
import analyze
import clickhouse
import disk
import queries
import soak
from ingest import ingest
from results import Bench, Result

BENCHMARKS: dict[str, Callable[[Bench], Iterable[Result]]] = {
    "agent": agent.measure,
    "analyze": analyze.measure,
    "ingest": ingest,
    "disk": disk.run,
    "queries": queries.measure,
    "soak": soak.run,
    "clickhouse": clickhouse.run,
}


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    # Debian's build does not know its own version, but its package lies where it was unpacked.
    packages = Path("target/tools/victoria-metrics").glob("*.deb")
    version = subprocess.check_output(["victoria-metrics", "-version"], text=True).strip()
    version = version or ", ".join(package.name.split("_")[1] for package in packages)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}; "
        f"nvitop-exporter {importlib.metadata.version('nvitop-exporter')}; "
        f"VictoriaMetrics {version}. All data is simulated."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument(
        "--check", action="store_true", help="a short run that fails where a target is missed"
    )
    parser.add_argument("--build", type=Path, required=True, help="the release binaries' folder")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")

    print(f"{machine()}\n\n| Work | perstep | Peer | Target |\n|---|---|---|---|", flush=True)
    missed = []
    for name in options.names or BENCHMARKS:
        began = time.monotonic()
        # Beside the build, because /tmp may be in memory and a store should meet a disk.
        with tempfile.TemporaryDirectory(dir=options.build) as scratch:
            bench = Bench(options.build.resolve(), Path(scratch).resolve(), options.check)
            for result in BENCHMARKS[name](bench):
                target = result.target if result.met else f"**missed**: {result.target}"
                cells = [result.work, result.measured, result.peer, target]
                print("|", " | ".join(cells), "|", flush=True)
                missed += [] if result.met else [result.work]
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    if missed and options.check:
        sys.exit("Missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()

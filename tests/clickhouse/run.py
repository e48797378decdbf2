"""Runs the ClickHouse suites side by side, each on servers of its own."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from program import TIED
from serve import end_tidily
from servers import Servers, scratch

LIMIT_SECONDS = 1800
# These compute more than they wait, and more at once would starve the tests that have deadlines.
UNIT = ["clickhouse::", "--test-threads=2"]
ON_ANY_SERVER = ["clickhouse::", "--skip", "clickhouse::own::"]
# The test program, its tests, and the layout that they are given unless they start their own.
SUITES = [
    ("faults", ["clickhouse::own::"], None),
    ("perstep", UNIT, "2x2"),
    ("faults", ON_ANY_SERVER, "2x2"),
    ("perstep", UNIT, "chdb"),
    ("faults", ON_ANY_SERVER, "chdb"),
]


def build() -> dict[str, tuple[str, Path]]:
    """The test programs by name, and the folder that cargo would run it in."""
    command = "cargo test --workspace --locked --no-run --message-format=json-render-diagnostics"
    # Asking for a package's tests is what builds its binary.
    command += " --bin perstep --test faults --test cli --test embedded"
    output = subprocess.run(command.split(), stdout=subprocess.PIPE, check=True).stdout
    return {
        built["target"]["name"]: (built["executable"], Path(built["manifest_path"]).parent)
        for built in map(json.loads, output.splitlines())
        if built.get("executable") and built["profile"]["test"]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", action="store_true", help="send a larger fleet, and kill more")
    args = parser.parse_args()
    programs = build()
    end_tidily(LIMIT_SECONDS)
    env = {name: value for name, value in os.environ.items() if "TEST_CLICKHOUSE" not in name}
    env["PERSTEP_TEST_PYTHON"] = sys.executable
    if args.long:
        env["PERSTEP_TEST_CLICKHOUSE_LONG"] = "1"

    began, failed = time.monotonic(), []
    with ExitStack() as stack:
        running = []
        for name, tests, layout in SUITES:
            folder = Path(stack.enter_context(scratch()))
            given = stack.enter_context(Servers(layout, folder)).environment() if layout else {}
            program, package = programs[name]
            with (folder / "tests.log").open("wb") as log:
                child = subprocess.Popen(
                    [*TIED, program, "--ignored", *tests],
                    cwd=package,
                    env=env | given,
                    stdout=log,
                    stderr=log,
                )
            stack.callback(child.kill)
            running.append(
                (f"{name} on {layout or 'servers of its own'}", child, folder / "tests.log")
            )
        for title, child, path in running:
            status, output = child.wait(), path.read_text(errors="replace")
            print(f"=== {title}{output}", flush=True)
            if status != 0:
                failed.append(title)
            elif not re.search(r"^test result: ok\. [1-9]", output, re.MULTILINE):
                failed.append(f"{title} (it ran no test)")
    if failed:
        sys.exit(f"failed: {'; '.join(failed)}")
    print(f"every suite passed, in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()

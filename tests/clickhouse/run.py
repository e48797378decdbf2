"""Runs the ClickHouse suites side by side, each on servers of its own."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from program import TIED
from serve import end_tidily
from servers import Servers

LIMIT_SECONDS = 1800
# The test program, the tests of it to run, and the layout that they are given.
SUITES = [
    ("perstep", "clickhouse::", "2x2"),
    ("perstep", "clickhouse::", "chdb"),
]


def build() -> dict[str, tuple[str, Path]]:
    """Each test program of the workspace by name, and the folder that cargo would run it in."""
    command = "cargo test --workspace --locked --no-run --message-format=json-render-diagnostics"
    output = subprocess.run(command.split(), stdout=subprocess.PIPE, check=True).stdout
    return {
        built["target"]["name"]: (built["executable"], Path(built["manifest_path"]).parent)
        for built in map(json.loads, output.splitlines())
        if built.get("executable") and built["profile"]["test"]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", action="store_true", help="keep the load up for longer")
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
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            servers = stack.enter_context(Servers(layout, folder))
            program, package = programs[name]
            with (folder / "tests.log").open("wb") as log:
                child = subprocess.Popen(
                    [*TIED, program, "--ignored", tests],
                    cwd=package,
                    env=env | servers.environment(),
                    stdout=log,
                    stderr=log,
                )
            stack.callback(child.kill)
            running.append((f"{tests} of {name} on {layout}", child, folder / "tests.log"))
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

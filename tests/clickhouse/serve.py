"""Starts test servers, prints their environment as shell exports and an empty line, and waits."""

from __future__ import annotations

import argparse
import ctypes
import shlex
import signal
import sys
from pathlib import Path

from servers import LAYOUTS, Servers, scratch

PR_SET_PDEATHSIG = 1


def end_tidily(seconds: int) -> None:
    """A signal, the parent's death or the passing of `seconds` unwinds the main thread."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM):
        signal.signal(number, lambda number, _: sys.exit(f"ended by: {signal.strsignal(number)}"))
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    signal.alarm(seconds)


def obey(servers: Servers) -> None:
    for line in sys.stdin:
        verb, *indexes = line.split()
        chosen = [servers.servers[int(index)] for index in indexes]
        for server in chosen:
            {"kill": server.kill, "start": server.start}[verb]()
        if verb == "start":
            for server in chosen:
                server.wait_until_ready()
        print("done", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", nargs="?", type=int, default=3600, help="when to stop")
    parser.add_argument("--layout", choices=LAYOUTS, default="2x2", help="shards x replicas")
    parser.add_argument(
        "--obey",
        action="store_true",
        help="take lines such as `kill 0 1` and `start 1` from the input, and stop at its end",
    )
    args = parser.parse_args()
    if args.seconds < 1:
        parser.error("seconds must be at least 1")
    end_tidily(args.seconds)
    with (
        scratch() as folder,
        Servers(args.layout, Path(folder)) as servers,
    ):
        for name, value in servers.environment().items():
            print(f"export {name}={shlex.quote(value)}")
        print(flush=True)
        if args.obey:
            obey(servers)
        else:
            signal.pause()


if __name__ == "__main__":
    main()

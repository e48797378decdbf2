"""What a benchmark is given, and what it gives back."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Bench:
    # The folder of the release binaries.
    build: Path
    # An empty folder on the build's disk, removed afterwards.
    scratch: Path
    # Whether this is the short run, in which all benchmarks together take under 20 minutes.
    check: bool


@dataclass(frozen=True)
class Result:
    work: str
    measured: str
    peer: str = ""
    # Empty for a figure that is only reported.
    target: str = ""
    met: bool = True


def at_most(work: str, value: float, limit: float, unit: str) -> Result:
    return Result(work, amount(value, unit), "", f"at most {amount(limit, unit)}", value <= limit)


def at_least(work: str, value: float, limit: float, unit: str) -> Result:
    return Result(work, amount(value, unit), "", f"at least {amount(limit, unit)}", value >= limit)


def beside(
    work: str, value: float, peer: float, unit: str, *, most: float = 0, least: float = 0
) -> Result:
    """Holds the ratio of perstep's figure to the peer's against `most`, or else against `least`."""
    ratio = value / peer
    target = f"at most {most:g}×" if most else f"at least {least:g}×"
    met = ratio <= most if most else ratio >= least
    return Result(work, f"{amount(value, unit)} ({ratio:.3g}×)", amount(peer, unit), target, met)


def amount(value: float, unit: str) -> str:
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{digits}{'' if unit.startswith('%') else ' '}{unit}".rstrip()

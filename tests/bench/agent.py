"""What the agent costs a training node, beside nvitop-exporter on the same scripted library."""

from __future__ import annotations

import gzip
import re
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from node import Library, crowd, training
from processes import MB, OPENER, Advisor, Process, free_address
from relay import Relay
from results import Bench, Result, amount, at_most, beside

RANKS, WORKERS_PER_RANK = 8, 8
OTHER_PROCESSES = 5000
# The interval in Prometheus's example configuration.
SCRAPE_SECONDS = 15
# It sleeps 20 ms for each direction.
BLOCKING_CALL = "nvmlDeviceGetPcieThroughput"


def require(holds: bool, claim: str) -> None:
    if not holds:
        raise RuntimeError(f"it is not so that {claim}")


class Agent:
    """A job with an agent in its default configuration, and that agent's own advisor."""

    def __init__(self, bench: Bench, stack: ExitStack, ranks: int, workers_per_rank: int) -> None:
        folder = bench.scratch / f"{ranks}-ranks"
        folder.mkdir()
        self.workers_per_rank = workers_per_rank
        self.pids = stack.enter_context(training(folder / "job", ranks, workers_per_rank))
        self.library = Library(bench, folder / "nvml", self.pids)
        self.advisor = stack.enter_context(Advisor(bench, folder / "store"))
        self.relay = stack.enter_context(Relay(self.advisor.address))
        command = [f"{bench.build}/perstep-agent", "--advisor", self.relay.url]
        command += ["--state-dir", f"{folder}/state"]
        self.process = stack.enter_context(Process(command, folder / "agent.log", self.library.env))
        self.job_log = folder / "job/rank0.log"

    def check(self) -> None:
        """The advisor must have learnt all that there is to know of the job."""
        (listed,) = self.advisor.ask("jobs")["jobs"]
        job = self.advisor.ask("job", listed["id"])["job"]
        ranks = sorted(rank.get("rank", -1) for rank in job["ranks"])
        require(ranks == list(range(len(self.pids))), f"the agent found every rank: {ranks}")
        # The latest steps are still on their way.
        found, logged = job.get("iterations", 0), len(self.job_log.read_text().splitlines())
        require(logged / 2 < found <= logged, f"the agent read the {logged} steps: {found}")
        for metric, expected in {"loader_workers": self.workers_per_rank, "sm_active": 0.9}.items():
            series = self.advisor.ask("series", metric, "--since", "1m")["series"]
            latest = [round(each["points"][-1]["value"], 2) for each in series]
            require(latest == [expected] * len(ranks), f"each GPU's {metric} is read: {latest}")


class Exporter:
    def __init__(self, bench: Bench, stack: ExitStack, pids: list[int]) -> None:
        self.pids, address = pids, free_address()
        self.library = Library(bench, bench.scratch / "exporter", pids)
        self.relay = stack.enter_context(Relay(address))
        command = ["nvitop-exporter", "--hostname", "node", "--bind-address", "127.0.0.1"]
        command += ["--port", address.split(":")[1], "--interval", "1"]
        log = bench.scratch / "exporter.log"
        self.process = stack.enter_context(Process(command, log, self.library.env))
        self.process.wait_until("nvitop-exporter", self.scrape)

    def scrape(self) -> str:
        request = urllib.request.Request(f"{self.relay.url}/metrics")
        request.add_header("Accept-Encoding", "gzip")
        with OPENER.open(request, None, 60) as response:
            return gzip.decompress(response.read()).decode()

    def check(self) -> None:
        text = self.scrape()
        gpus = re.findall(r"^gpu_utilization_Percentage.* 93\.0$", text, re.MULTILINE)
        require(len(gpus) == len(self.pids), "the exporter reports every GPU")
        busy = r'^process_gpu_sm_utilization_Percentage.*pid="(\d+)".* 93\.0$'
        pids = sorted(map(int, re.findall(busy, text, re.MULTILINE)))
        require(pids == sorted(self.pids), "the exporter reports every rank")
        require("Traceback" not in self.process.log.read_text(), "the exporter logs no error")


@dataclass(frozen=True)
class Use:
    core_percent: float
    peak_mb: float
    mb_per_hour: float


def observe(agents: list[Agent], exporter: Exporter, scrapes: int) -> list[Use]:
    """What each agent and then the exporter use, during so many intervals between scrapes."""
    programs: list[Agent | Exporter] = [*agents, exporter]
    began = time.monotonic()
    before = [(each.process.cpu_seconds(), each.relay.passed_bytes) for each in programs]
    for scrape in range(1, scrapes + 1):
        exporter.scrape()
        time.sleep(max(0, began + scrape * SCRAPE_SECONDS - time.monotonic()))
    seconds = time.monotonic() - began
    return [
        Use(
            100 * (each.process.cpu_seconds() - cpu_seconds) / seconds,
            each.process.peak_rss_mb(),
            (each.relay.passed_bytes - passed_bytes) / MB * 3600 / seconds,
        )
        for each, (cpu_seconds, passed_bytes) in zip(programs, before, strict=True)
    ]


def measure(bench: Bench) -> Iterator[Result]:
    scrapes = 2 if bench.check else 8
    with ExitStack() as stack:
        agent = Agent(bench, stack, RANKS, WORKERS_PER_RANK)
        agents = [agent, Agent(bench, stack, 1, RANKS * WORKERS_PER_RANK // 10)]
        exporter = Exporter(bench, stack, agent.pids)
        # The agent looks more closely at a job in its first 30 s, and at a small one for 120 s.
        observe(agents, exporter, scrapes)
        began = time.time()
        own, tenth, peer = observe(agents, exporter, scrapes)
        calls, peer_calls = (each.library.calls_per_second(began) for each in (agent, exporter))
        with crowd(OTHER_PROCESSES // 10):
            less_crowded = observe(agents, exporter, scrapes // 2)[0]
        with crowd(OTHER_PROCESSES):
            crowded = observe(agents, exporter, scrapes)[0]
        for each in agents:
            each.check()
        exporter.check()
    require(BLOCKING_CALL in peer_calls, "the library counts the call that blocks")

    core, work = "% of a core", "Agent, 8 GPUs, 8 ranks and 64 workers"
    yield at_most(f"{work}: CPU", own.core_percent, 0.5, core)
    yield at_most(f"{work}: peak RSS", own.peak_mb, 20, "MB")
    work = "The same beside nvitop-exporter"
    yield beside(f"{work}: CPU", own.core_percent, peer.core_percent, core, most=0.5)
    yield beside(f"{work}: peak RSS", own.peak_mb, peer.peak_mb, "MB", most=0.5)
    sent, peer_sent = (amount(it.mb_per_hour, "MB a node-hour") for it in (own, peer))
    yield Result(f"{work}: network", sent, peer_sent)
    rates = [sum(it.values()) for it in (calls, peer_calls)]
    yield Result(f"{work}: NVML calls", amount(rates[0], "a second"), amount(rates[1], "a second"))
    blocking = [amount(it.get(BLOCKING_CALL, 0), "a second") for it in (calls, peer_calls)]
    never = BLOCKING_CALL not in calls
    yield Result(f"{work}: NVML calls that block", blocking[0], blocking[1], "none", never)
    for others, use in {OTHER_PROCESSES // 10: less_crowded, OTHER_PROCESSES: crowded}.items():
        work = f"The same with {others:,} other processes, against none: CPU"
        yield beside(work, use.core_percent, own.core_percent, core, most=1.5)
    work = "The same against 1 GPU, 1 rank and 6 workers"
    yield beside(f"{work}: CPU", own.core_percent, tenth.core_percent, core, most=RANKS)
    yield beside(f"{work}: peak RSS", own.peak_mb, tenth.peak_mb, "MB", most=RANKS)

"""Starts ZooKeeper and ClickHouse servers on loopback, in one of a few layouts."""

from __future__ import annotations

import os
import secrets
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path
from shutil import disk_usage
from string import Template
from tempfile import TemporaryDirectory
from typing import Self

from program import Program, reserve_port

HERE = Path(__file__).resolve().parent
# Shards and replicas of each cluster, and None for a server without ZooKeeper.
LAYOUTS = {"2x2": (2, 2), "1x3": (1, 3), "single": None, "chdb": None}
CLUSTER = "perstep"
USER = "perstep"
# How soon the others learn that a replica is dead.
SESSION_MS = 6000
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def scratch() -> TemporaryDirectory[str]:
    """In memory if there is room and TMPDIR is not set: each insert makes hundreds of files."""
    memory = Path("/dev/shm")
    fits = "TMPDIR" not in os.environ and memory.is_dir() and disk_usage(memory).free > 4 << 30
    return TemporaryDirectory(prefix="perstep-clickhouse-", dir=memory if fits else None)


def ask(url: str, sql: str) -> str:
    """Runs `sql` as the user `default`, who has no password."""
    with OPENER.open(url, sql.encode(), 600) as response:
        return response.read().decode().strip()


def fill(template: str, folder: Path, **values: object) -> Path:
    folder.mkdir(exist_ok=True)
    path = folder / template
    path.write_text(Template((HERE / template).read_text()).substitute(values, folder=folder))
    return path


def start_zookeeper(folder: Path, port: int) -> Program:
    def serves() -> bool:
        with socket.create_connection(("127.0.0.1", port), 2) as connection:
            connection.sendall(b"srvr")
            return b"version" in connection.recv(100)

    command: list[str | Path] = [
        *("java", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
        *(
            "-cp",
            "/usr/share/java/zookeeper.jar",
            "org.apache.zookeeper.server.ZooKeeperServerMain",
        ),
        fill("zookeeper.cfg", folder, port=port),
    ]
    return Program(command, folder, serves)


def certify(folder: Path) -> None:
    """Makes ca.pem, and server.pem with its key for the loopback address."""
    request = "openssl req -x509 -days 2 -nodes -newkey rsa:2048"
    for rest in (
        "-subj /CN=test-authority -keyout ca.key -out ca.pem",
        (
            "-subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key "
            "-addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE"
        ),
    ):
        subprocess.run(f"{request} {rest}".split(), cwd=folder, check=True, capture_output=True)


def describe_shards(tcp_ports: list[int], replicas: int) -> str:
    hosts = [f"<replica><host>127.0.0.1</host><port>{port}</port></replica>" for port in tcp_ports]
    shards = ["".join(hosts[at : at + replicas]) for at in range(0, len(hosts), replicas)]
    internal = "<internal_replication>true</internal_replication>"
    return "".join(f"<shard>{internal}{shard}</shard>" for shard in shards)


class Servers:
    """The servers of a layout, shard by shard. Leaving the `with` block kills them."""

    def __init__(self, layout: str, folder: Path) -> None:
        self.folder, self.shape, self.embedded = folder, LAYOUTS[layout], layout == "chdb"
        self.shards, self.replicas = self.shape or (1, 1)
        count = self.shards * self.replicas
        self.reserved = [reserve_port() for _ in range(1 + 4 * count)]
        self.zookeeper_port, *ports = (holder.getsockname()[1] for holder in self.reserved)
        self.http, self.https, self.tcp, self.interserver = (ports[n::4] for n in range(4))
        self.urls = [f"http://127.0.0.1:{port}" for port in self.http]
        self.password = secrets.token_hex(8)
        self.zookeeper: Program | None = None
        self.servers: list[Program] = []

    def __enter__(self) -> Self:
        try:
            if self.shape:
                self.zookeeper = start_zookeeper(self.folder / "zookeeper", self.zookeeper_port)
            certify(self.folder)
            (self.folder / "credentials").write_text(f"{USER}:{self.password}\n")
            (self.folder / "credentials").chmod(0o600)
            if self.zookeeper:
                self.zookeeper.wait_until_ready()
            for index in range(len(self.urls)):
                self.servers.append(self._start(index))
            for server in self.servers:
                server.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for program in [*self.servers, self.zookeeper]:
            if program:
                program.kill()
        for holder in self.reserved:
            holder.close()

    def _start(self, index: int) -> Program:
        folder = self.folder / f"server{index}"
        fill("users.xml", folder, user=USER, password=self.password)
        config = fill(
            "server.xml",
            folder,
            http=self.http[index],
            https=self.https[index],
            tcp=self.tcp[index],
            interserver=self.interserver[index],
            certificates=self.folder,
        )
        if self.shape:
            fill(
                "cluster.xml",
                folder / "conf.d",
                cluster=CLUSTER,
                zookeeper=self.zookeeper_port,
                session_ms=SESSION_MS,
                shards=describe_shards(self.tcp, self.replicas),
                shard=index // self.replicas + 1,
                replica=f"server{index}",
            )
        command: list[str | Path] = ["clickhouse-server", f"--config-file={config}"]
        if self.embedded:
            front = HERE / "chdb_server.py"
            command = [sys.executable, "-B", front, str(self.http[index]), config]
        return Program(command, folder, lambda: ask(self.urls[index], "SELECT 1"))

    def environment(self) -> dict[str, str]:
        """What tests read to find the servers."""
        values = {"": ",".join(self.urls)}
        if self.shape:
            values["_CLUSTER"] = CLUSTER
        if not self.embedded:
            values["_CREDENTIALS"] = str(self.folder / "credentials")
            values["_TLS"] = ",".join(f"https://127.0.0.1:{port}" for port in self.https)
            values["_CA"] = str(self.folder / "ca.pem")
        return {f"PERSTEP_TEST_CLICKHOUSE{suffix}": value for suffix, value in values.items()}

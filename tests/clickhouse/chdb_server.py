"""ClickHouse's HTTP interface, as far as the Rust client uses it, on the engine in chdb.

Statements reach the engine unchanged, but that an insert's rows come from a file.
Usage: chdb_server.py PORT CONFIG_FILE
"""

from __future__ import annotations

import re
import signal
import struct
import sys
from collections.abc import Iterator
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import parse_qsl, urlsplit

import chdb
import lz4.block
from clickhouse_cityhash.cityhash import CityHash128

# Parameters of the HTTP interface. All others are settings.
NOT_SETTINGS = {
    "query",
    "database",
    "default_format",
    "decompress",
    "wait_end_of_query",
    "query_id",
}
INSERT = re.compile(r"\s*(INSERT\s.*)\s(FORMAT\s+\w+)\s*", re.IGNORECASE | re.DOTALL)
# The two halves of a checksum of all that follows; then the method, and the sizes packed (with
# these last three fields) and unpacked.
BLOCK = struct.Struct("<QQBII")
CHECKSUM_BYTES = 16
LZ4 = 0x82


def unpack(body: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(body):
        high, low, method, packed, size = BLOCK.unpack_from(body, at)
        end = at + CHECKSUM_BYTES + packed
        if method != LZ4 or CityHash128(body[at + CHECKSUM_BYTES : end]) != high << 64 | low:
            raise ValueError(f"the block at byte {at} is not LZ4 or fails its checksum")
        yield lz4.block.decompress(body[at + BLOCK.size : end], uncompressed_size=size)
        at = end


def quote(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def execute(engine: str, parameters: dict[str, str], body: bytes) -> bytes:
    if parameters.get("decompress") == "1":
        body = b"".join(unpack(body))
    query = parameters.get("query", "")
    # A connection of its own keeps the settings to this statement.
    with closing(chdb.connect(engine)) as connection:
        if "database" in parameters:
            connection.query(f"USE `{parameters['database']}`")
        for name, value in parameters.items():
            if name not in NOT_SETTINGS:
                connection.query(f"SET {name} = {quote(value)}")
        if insert := INSERT.fullmatch(query):
            # chdb ends inline data at an empty line, and its streaming insert reports success
            # when the table refuses the rows.
            with NamedTemporaryFile(dir=".") as rows:
                rows.write(body)
                rows.flush()
                connection.query(f"{insert[1]} FROM INFILE {quote(rows.name)} {insert[2]}")
            return b""
        output = parameters.get("default_format", "TabSeparated")
        return connection.query(f"{query}\n{body.decode()}", output).bytes()


class Front(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port: int, config: Path) -> None:
        self.engine = f"{config.parent}/data?config-file={config}"
        # The engine runs for as long as a connection is open.
        self.first = chdb.connect(self.engine)
        super().__init__(("127.0.0.1", port), Handler)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Front

    def read_exactly(self, size: int) -> bytes:
        data = self.rfile.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.read_exactly(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while line := self.rfile.readline():
            chunks.append(self.read_exactly(int(line, 16) + 2)[:-2])
            if not chunks[-1]:
                return b"".join(chunks)
        raise EOFError

    def do_POST(self) -> None:
        parameters = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        try:
            status, answer = 200, execute(self.server.engine, parameters, self.read_body())
        except EOFError:
            # The client gave the request up, so nothing of it is run.
            self.close_connection = True
            return
        except (RuntimeError, ValueError, struct.error, chdb.ChdbError) as error:
            status, answer = 500, f"{error}\n".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

    def log_request(self, *_: object, **__: object) -> None:
        pass


if __name__ == "__main__":
    front = Front(int(sys.argv[1]), Path(sys.argv[2]))
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    front.serve_forever()

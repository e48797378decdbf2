"""Counts the bytes that pass between two programs on loopback."""

from __future__ import annotations

import select
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    """Passes each connection on to `target`, until its `with` block ends."""

    daemon_threads = True

    def __init__(self, target: str) -> None:
        super().__init__(("127.0.0.1", 0), Link)
        host, port = target.split(":")
        self.target, self.url = (host, int(port)), f"http://127.0.0.1:{self.server_address[1]}"
        # Both ways, without the headers of TCP and IP.
        self.passed_bytes = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class Link(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        try:
            with socket.create_connection(self.server.target) as onward:
                while True:
                    ready = select.select([self.request, onward], [], [])[0][0]
                    if not (data := ready.recv(1 << 16)):
                        return
                    self.server.passed_bytes += len(data)
                    (self.request if ready is onward else onward).sendall(data)
        except ConnectionError:
            # The client sees its connection end, as it would without a relay.
            return

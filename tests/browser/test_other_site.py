"""A real browser, on a page of another site, gets nothing from an advisor but a link to it."""

import os
import re
import subprocess
import tempfile
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import chromium

PERSTEP = Path(os.environ.get("CARGO_TARGET_DIR", "target"), "debug/perstep").resolve()
# Which of the ways to load the advisor at BASE succeed.
LOADS = """Promise.all(Object.entries({
  fetch: (yes, no) => fetch('BASE/metrics', {mode: 'no-cors', credentials: 'include'})
    .then(yes, no),
  image: (onload, onerror) =>
    Object.assign(new Image, {onload, onerror, src: 'BASE/assets/icon.svg'}),
  style: (onload, onerror) => document.head.append(Object.assign(document.createElement('link'),
    {onload, onerror, rel: 'stylesheet', href: 'BASE/assets/style.css'})),
}).map(([name, load]) => new Promise(load).then(() => [name], () => []))).then(all => all.flat())"""


class OtherSite(BaseHTTPRequestHandler):
    def do_GET(self):
        kinds = {".svg": "image/svg+xml", ".css": "text/css"}
        self.send_response(200)
        self.send_header("content-type", kinds.get(Path(self.path).suffix, "text/html"))
        self.end_headers()
        if not self.path.endswith(".css"):
            self.wfile.write(b"<svg xmlns='http://www.w3.org/2000/svg'></svg>")

    def log_message(self, *_):
        pass


def loads(tab, base):
    script = LOADS.replace("BASE", base)
    outcome = tab.call("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
    return outcome["result"]["value"]


class OtherSiteTest(unittest.TestCase):
    def setUp(self):
        self.folder = self.enterContext(tempfile.TemporaryDirectory())
        site = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), OtherSite))
        threading.Thread(target=site.serve_forever).start()
        self.addCleanup(site.shutdown)
        self.port = site.server_port

    def serve(self, *flags):
        command = [PERSTEP, "serve", "--listen", "127.0.0.1:0", "--data-dir", "store", *flags]
        advisor = subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True)
        self.enterContext(advisor)
        self.addCleanup(advisor.kill)
        found = (re.search("listening on http://(.*?),", line) for line in advisor.stderr)
        return next(filter(None, found))[1]

    def check(self, address, login=""):
        # With this for an origin, the tab itself holds back no request.
        with chromium.tab("http:/") as tab:
            self.assertEqual(tab.open(f"http://{login}{address}/nodes").faults, [])
            # One is another site, and one only another port.
            for site in [f"http://localhost:{self.port}", f"http://127.0.0.1:{self.port}"]:
                tab.open(site)
                unguarded = f"http://127.0.0.1:{self.port}"
                self.assertEqual(loads(tab, unguarded), ["fetch", "image", "style"])
                self.assertEqual(loads(tab, f"http://{address}"), [])
                tab.loaded = False
                tab.evaluate(f"location = 'http://{address}/jobs'")
                while not tab.loaded:
                    tab.receive()
                self.assertEqual(tab.evaluate("document.title"), "Jobs · perstep")

    def test_on_loopback_without_credentials(self):
        self.check(self.serve())

    def test_with_a_login_that_the_browser_remembers(self):
        create = [PERSTEP, "credentials", "create", self.folder, "--host", "localhost"]
        subprocess.run(create, check=True, capture_output=True)
        token = Path(self.folder, "read/token").read_text().strip()
        address = self.serve("--credentials", "advisor", "--insecure-plaintext")
        self.check(address, f"anyone:{token}@")

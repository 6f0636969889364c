"""Drives a stock Firefox through WebDriver BiDi. Playwright needs a patched build of its own."""

import json
import os
import shutil
import subprocess
import time
from contextlib import closing, contextmanager
from itertools import count

import websocket

FIREFOX = os.environ.get("LABELCLEAN_TEST_FIREFOX") or next(
    filter(None, map(shutil.which, ("firefox-esr", "firefox"))), None
)
_PATIENCE_S = 90


def wait_for(file):
    """Return a file's text once it has any. A download first appears as an empty file."""
    deadline = time.monotonic() + _PATIENCE_S
    while not (file.exists() and file.stat().st_size):
        assert time.monotonic() < deadline, f"{file} never appeared"
        time.sleep(0.05)
    return file.read_text("utf-8")


_SETTLED = """new Promise(function poll(done) {
  document.querySelector("[aria-busy=true]") ? setTimeout(poll, 10, done) : done(true);
})"""


class Tab:
    def __init__(self, connection):
        self._connection, self._ids = connection, count()
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.getTree")["contexts"][0]["context"]

    def open(self, file):
        url = file.resolve().as_uri()
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")
        self._evaluate(_SETTLED)

    def text(self, selector):
        return self._evaluate(f"document.querySelector({selector!r}).innerText")

    def _evaluate(self, expression):
        target = {"context": self._context}
        found = self._send(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        return found["result"]["value"]

    def type(self, keys):
        steps = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        source = {"type": "key", "id": "keyboard", "actions": steps}
        self._send("input.performActions", context=self._context, actions=[source])

    def _send(self, method, **params):
        self._connection.send(
            json.dumps({"id": next(self._ids), "method": method, "params": params})
        )
        reply = json.loads(self._connection.recv())
        assert reply["type"] == "success", reply
        return reply["result"]


@contextmanager
def firefox_tab(profile, downloads):
    preferences = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
    for folder in (profile, downloads):
        folder.mkdir()
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    command = [FIREFOX, "--headless", "--no-remote", "--profile", profile]
    with subprocess.Popen([*command, "--remote-debugging-port=0"]) as process:
        try:
            server = json.loads(wait_for(profile / "WebDriverBiDiServer.json"))
            url = "ws://{ws_host}:{ws_port}/session".format_map(server)
            options = {"suppress_origin": True, "http_no_proxy": [server["ws_host"]]}
            with closing(websocket.create_connection(url, _PATIENCE_S, **options)) as connection:
                yield Tab(connection)
        finally:
            process.kill()

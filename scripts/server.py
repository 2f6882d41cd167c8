"""A running `minke serve`, for the helpers that talk to one."""

import json
import subprocess
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from common import MINKE


@dataclass
class Server:
    url: str
    pid: int

    def get(self, path: str) -> Any:
        return self.send(path, None)

    def post(self, path: str, body: object) -> Any:
        return self.send(path, json.dumps(body).encode())

    def send(self, path: str, body: bytes | None) -> Any:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.url + path, body) as reply:
            return json.load(reply)


@contextmanager
def serving(*options: object) -> Iterator[Server]:
    """Starts one on a free port of this machine, and waits until it is ready."""
    command = [str(MINKE), "serve", "--port=0", "--cache-disk=0", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            log = ""
            while not log.endswith("ready\n"):
                log += (line := process.stderr.readline())
                assert line, log
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield Server(log.split("listening on ")[1].split()[0], process.pid)
        finally:
            process.terminate()

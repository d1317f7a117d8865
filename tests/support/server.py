"""Real servers on loopback. `python -m tests.support.server COMMAND...` runs the suites on one."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import requests

from codeact import Policy, Remote
from codeact_harness.diagnostics import read_gauges
from tests.support import bubblewrap

# Above all that the suites ask for.
HIGH_CEILING = {"memory": "8g", "cpus": 8, "processes": 4000, "disk": "8g"}


class Reachable:
    def remote(self, token=None):
        return Remote(self.url, token=token or self.token)

    def headers(self, token=None):
        return {"Authorization": f"Bearer {token or self.token}"}

    def get(self, path, token=None):
        return requests.get(self.url + path, headers=self.headers(token), timeout=30)

    def post(self, code, token=None, language="python", **fields):
        body = {"code": code, "language": language, **fields}
        url = f"{self.url}/run_code"
        return requests.post(url, json=body, headers=self.headers(token), timeout=120)

    def metric(self, name, token=None, **labels):
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.get("/metrics", token).text)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            one.value
            for one in samples
            if one.name == name and labels.items() <= one.labels.items()
        )

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Served(Reachable):
    """`codeact serve` in a process of its own. `settings` and `policy` are TOML."""

    def __init__(self, *flags, executor="bubblewrap", settings="", policy="", env=(), before=()):
        self._folder = tempfile.TemporaryDirectory()
        folder = Path(self._folder.name)
        for name, text in (("settings", settings), ("policy", policy)):
            if text:
                (folder / f"{name}.toml").write_text(text)
                flags = (*flags, f"--{name}={folder}/{name}.toml")
        self._log = folder / "log"
        environment = {**os.environ, "CODEACT_TOKEN": secrets.token_hex(16), **dict(env)}
        command = [sys.executable, "-m", "codeact", "serve", "--port=0", f"--executor={executor}"]
        command.append(f"--state={folder}/state")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*before, *command, *flags],
                env=environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.url = self._read_variable()
        self.token = environment["CODEACT_TOKEN"] or self._read_variable()

    def _read_variable(self):
        line = self.process.stdout.readline()
        assert line, self.log
        return line.strip().partition("=")[2]

    @property
    def log(self):
        return self._log.read_text()

    def events(self, name):
        lines = [json.loads(line) for line in self.log.splitlines()]
        return [line for line in lines if line["event"] == name]

    def command(self, *arguments, token=None):
        """Run `codeact` as one of its clients."""
        variables = {"CODEACT_URL": self.url, "CODEACT_TOKEN": token or self.token}
        command = [sys.executable, "-m", "codeact", *arguments]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    def close(self):
        self.process.send_signal(2)
        try:
            self.process.communicate(timeout=30)
        finally:
            self.process.kill()
            self._folder.cleanup()


class InProcess(Reachable):
    """The same server in this process, where it starts sooner and can have any executor."""

    def __init__(self, executor, policy=(), gauges=read_gauges, audit=None, state=None, **settings):
        from codeact.server.server import Endpoint, Server
        from codeact.server.settings import Settings

        self.token = secrets.token_hex(16)
        self._folder = tempfile.TemporaryDirectory()
        state = state or Path(self._folder.name)
        policy = Policy(**dict(policy))
        self.server = Server(
            executor, policy, Settings(**settings), self.token, Endpoint(), audit, state, gauges
        )
        self.url = self.server.url
        self.server.start()

    @property
    def leases(self):
        return self.server._shared.admission.leases.copy()

    def close(self):
        self.server.stop()
        self.server.stopped.result(90)
        self._folder.cleanup()


class Trusting(Remote):
    """It leaves out its own check of the guest's limits."""

    def start(self, *arguments):
        guest = super().start(*arguments)
        guest.check = lambda ready: None
        return guest


_for_one_test = contextlib.ExitStack()


def through_server(executor, *, checked):
    """For a weakened executor. The server lasts until `close_servers`."""
    server = _for_one_test.enter_context(InProcess(executor, HIGH_CEILING))
    return (Remote if checked else Trusting)(server.url, token=server.token)


def close_servers():
    _for_one_test.close()


def _run_on_a_server(command):
    packages = bubblewrap.UNDER_TEST.packages or ()
    flags = [f"--package={one}" for one in packages]
    policy = "\n".join(f"{name} = {json.dumps(value)}" for name, value in HIGH_CEILING.items())
    with Served(*flags, policy=policy) as server:
        variables = {"TEST_REMOTE": "1", "CODEACT_URL": server.url, "CODEACT_TOKEN": server.token}
        status = subprocess.run(command, env=os.environ | variables).returncode
        errors = [line for line in server.log.splitlines() if '"level": "error"' in line]
    print(*errors[:10], sep="\n", file=sys.stderr)
    return status or bool(errors)


if __name__ == "__main__":
    sys.exit(_run_on_a_server(sys.argv[1:]))

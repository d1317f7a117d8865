"""A dockerd of the test's own, to be killed. It needs root, and touches no network setting."""

import contextlib
import shutil
import subprocess

import psutil

from codeact import ExecutorError
from codeact_harness.executors.container.engine import connect
from tests.support.executors import CONTAINER
from tests.support.waiting import eventually

NO_NETWORK = ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]


class OwnEngine:
    def __init__(self, folder):
        self._folder, self.host = folder, f"unix://{folder}/socket"
        self._dockerd = shutil.which("dockerd") or shutil.which("/usr/sbin/dockerd")
        assert self._dockerd, "This needs dockerd on PATH, and root. See `make executor`."
        (folder / "daemon.json").write_text("{}")

    def start(self):
        folder = self._folder
        (folder / "pid").unlink(missing_ok=True)
        paths = {"config-file": "daemon.json", "data-root": "data", "exec-root": "run"}
        options = [f"--{name}={folder / path}" for name, path in paths.items()]
        with open(folder / "log", "ab") as log:
            command = [self._dockerd, *NO_NETWORK, *options, f"--pidfile={folder}/pid"]
            self._process = psutil.Popen(
                [*command, "-H", self.host], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        assert eventually(self._answers, 90), (folder / "log").read_text()[-2000:]
        self._children = self._process.children()

    def load(self, image):
        with connect(CONTAINER.host) as source, connect(self.host) as client:
            list(client.load_image(source.get_image(image)))

    def kill(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        """Its containerd dies with it, and a new dockerd would wait for that one."""
        psutil.wait_procs(self._children, 10)
        (self._folder / "run/containerd/containerd.pid").unlink(missing_ok=True)
        self.start()

    def stop(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.terminate()
            self._process.wait(60)
        # A killed dockerd loses track of its shims, and of its mount.
        address = f"{self._folder}/run/containerd/containerd.sock"
        for process in psutil.process_iter(["cmdline"]):
            if address in (process.info["cmdline"] or ()):
                for own in (*process.children(recursive=True), process):
                    own.kill()
        subprocess.run(["umount", "--recursive", "--quiet", self._folder / "data"])

    def _answers(self):
        with contextlib.suppress(ExecutorError), connect(self.host):
            return True
        return False

"""A real PostgreSQL of our own, on loopback."""

import contextlib
import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile

import psycopg

from tests.support.waiting import eventually

PASSWORD = "not-a-secret"


def programs():
    """The folder of the server's programs, or None. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
    return os.path.dirname(os.path.realpath(found)) if found else None


class Postgres:
    """`durable=False` spares the tests the waits for the disk."""

    def __init__(self, *, durable=False):
        self._durable = durable
        # It refuses to run as root.
        self._as_user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}

    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="codeact-postgres-")
        if self._as_user:
            shutil.chown(self._folder, "nobody")
        with open(f"{self._folder}/password", "w") as file:
            file.write(PASSWORD)
        options = ["--username=chat", f"--pwfile={file.name}", "--auth=password", "--no-sync"]
        initdb = [f"{programs()}/initdb", *options, "--encoding=UTF8", f"{self._folder}/data"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._as_user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        command = [f"{programs()}/postgres", "-D", f"{self._folder}/data", "-h", "127.0.0.1"]
        command += ["-p", str(self.port), "-k", "", "-c", f"fsync={self._durable}"]
        self._server = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as_user)
        assert eventually(self._answers, 60), "PostgreSQL did not start"

    def stop(self):
        self._server.send_signal(signal.SIGINT)
        self._server.wait(60)

    def new_database(self):
        name = f"chats_{secrets.token_hex(4)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://chat:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
            return True
        return False

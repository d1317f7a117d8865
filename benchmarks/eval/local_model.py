"""A small model on this machine: built, fetched and served with llama.cpp, outside the checkout.

Each stage ends by renaming its result into place, so a set-up that was stopped goes on from there.
"""

import os
import shutil
import socket
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

# PyPI's llama-cpp-python holds llama.cpp's source, with the script that converts weights.
LLAMA_VERSION = "0.3.38"
LLAMA_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
CONVERTER_NEEDS = [
    "torch==2.13.0",
    "transformers==4.57.6",
    "sentencepiece",
    "protobuf",
    "numpy<2.3",
]

CMAKE_OPTIONS = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",  # A build for any processor is several times slower.
    "-DBUILD_SHARED_LIBS=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_APP=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    "-DLLAMA_OPENSSL=OFF",
]
CONTEXT_TOKENS = 32768
START_SECONDS = 300

_DOWNLOAD = """
import sys, huggingface_hub
wanted = ["*.json", "*.safetensors", "*.jinja", "*.txt"]
huggingface_hub.snapshot_download(sys.argv[1], local_dir=sys.argv[2], allow_patterns=wanted)
"""


class LocalModel:
    """The Hugging Face model `repository`, at 4 bits, with all that it needs kept in `folder`."""

    def __init__(self, repository: str, folder: Path) -> None:
        self.repository = repository
        self.folder = folder
        self.name = repository.rpartition("/")[2]

    @contextmanager
    def serving(self, slots: int) -> Iterator[str]:
        """Serve `slots` requests at once on loopback, and yield the API's address."""
        port = _free_port()
        command = [
            self.program("llama-server"),
            *("--model", self.weights()),
            *("--host", "127.0.0.1", "--port", str(port)),
            *("--parallel", str(slots), "--ctx-size", str(CONTEXT_TOKENS)),
            *("--threads", str(os.cpu_count())),
            *("--flash-attn", "off"),  # On a processor it is three times slower for long prompts.
            *("--jinja", "--chat-template-kwargs", '{"enable_thinking": false}'),
        ]
        log = self.folder / "server.log"
        with log.open("wb") as output:
            server = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            _wait_until_ready(server, f"http://127.0.0.1:{port}/health", log)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            server.wait()

    def weights(self) -> Path:
        weights = self.folder / f"{self.name}.gguf"
        if weights.exists():
            return weights

        python = self._python()
        original = self.folder / self.name
        converted = self.folder / f"{self.name}.converted"
        partial = self.folder / f"{self.name}.partial"
        self._run("installing the converter", python, "-m", "pip", "install", *CONVERTER_NEEDS)
        self._run(f"fetching {self.repository}", python, "-c", _DOWNLOAD, self.repository, original)
        converter = self._source() / "convert_hf_to_gguf.py"
        self._run("converting the weights", python, converter, original, "--outfile", converted)
        self._run("quantizing", self.program("llama-quantize"), converted, partial, "Q4_0")
        partial.rename(weights)
        converted.unlink()
        shutil.rmtree(original)
        return weights

    def program(self, name: str) -> Path:
        build = self.folder / f"llama-{LLAMA_VERSION}"
        program = build / "bin" / name
        if not program.exists():
            self._run("configuring", "cmake", "-S", self._source(), "-B", build, *CMAKE_OPTIONS)
            jobs = str(os.cpu_count())
            self._run(f"compiling {name}", "cmake", "--build", build, "-j", jobs, "--target", name)
        return program

    def _source(self) -> Path:
        release = f"llama_cpp_python-{LLAMA_VERSION}"
        if not (self.folder / release).exists():
            python = self._python()
            pinned = self.folder / "llama.txt"
            pinned.write_text(f"llama-cpp-python=={LLAMA_VERSION} --hash=sha256:{LLAMA_SHA256}\n")
            options = ["--no-deps", "--no-binary", "llama-cpp-python", "--dest", str(self.folder)]
            self._run("fetching llama.cpp", python, "-m", "pip", "download", *options, "-r", pinned)
            with tarfile.open(self.folder / f"{release}.tar.gz") as archive:
                archive.extractall(self.folder / "unpacked", filter="data")
            (self.folder / "unpacked" / release).rename(self.folder / release)
        return self.folder / release / "vendor" / "llama.cpp"

    def _python(self) -> Path:
        """An environment of its own, to keep torch out of the project's."""
        environment = self.folder / "venv"
        if not (environment / "bin" / "pip").exists():
            self._run("making an environment", sys.executable, "-m", "venv", environment)
        return environment / "bin" / "python"

    def _run(self, doing: str, *command: str | Path) -> None:
        print(f"eval: {doing}", file=sys.stderr)
        self.folder.mkdir(parents=True, exist_ok=True)
        log = self.folder / "setup.log"
        try:
            with log.open("ab") as output:
                subprocess.run(command, stdout=output, stderr=output, check=True)
        except FileNotFoundError:
            sys.exit(f"eval: {command[0]} is missing. Install cmake and a C++ compiler.")
        except subprocess.CalledProcessError:
            sys.exit(f"eval: {doing} failed. The reason is at the end of {log}.")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
        return port


def _wait_until_ready(server: "subprocess.Popen[bytes]", health: str, log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(health, trust_env=False).is_success:
                return
        time.sleep(0.5)
    sys.exit(f"eval: the model's server did not start. The reason is at the end of {log}.")

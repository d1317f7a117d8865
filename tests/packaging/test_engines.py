"""Building and starting on the real engine, as users' machines have it set up."""

import dataclasses
import os
import shutil

import docker.errors
import pytest

from codeact import Container, ExecutorError, Sandbox
from codeact_harness.executors.container import engine as engines
from tests.support.executors import CONTAINER
from tests.support.images import SLIM, remove_with_layers
from tests.support.sshd import Sshd

pytestmark = pytest.mark.container


@pytest.fixture
def describe(engine, monkeypatch):
    """Changes what the engine says of itself."""
    return lambda **info: monkeypatch.setattr(
        engines, "_descriptions", {engine.address: {**engine.description, **info}}
    )


def program(folder, name, text):
    (folder / name).touch(0o755)
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")


@pytest.mark.parametrize("isolation", ["userns-remap", "enhanced"])
@pytest.mark.long
def test_a_build_needs_no_login_and_no_host_network(
    engine, describe, monkeypatch, tmp_path, isolation
):
    SLIM.build()
    (tmp_path / "config.json").write_text('{"credsStore": "test"}')
    program(tmp_path, "docker-credential-test", f"touch {tmp_path}/asked; exit 1")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    describe(SecurityOptions=["name=userns"] * (isolation == "userns-remap"))
    networks, create, said = [], engines.Client.create_container, []

    def refuse_the_hosts(client, *arguments, host_config, **options):
        networks.append(host_config["NetworkMode"])
        if networks[-1] == "host":
            raise docker.errors.APIError("", explanation="can't share a network namespace")
        return create(client, *arguments, host_config=host_config, **options)

    monkeypatch.setattr(engines.Client, "create_container", refuse_the_hosts)
    present = f"pip!=0.{len(isolation)}"
    remove_with_layers(engine, dataclasses.replace(SLIM, packages=[present]).build(said.append))
    assert networks == ["host"] * (isolation == "enhanced") + ["default"]
    assert not (tmp_path / "asked").exists() and len(said) <= 4


@pytest.mark.long
def test_an_image_for_another_architecture_is_named(describe, monkeypatch):
    Sandbox(SLIM).start().close()
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    describe(Architecture="riscv64")
    with pytest.raises(ExecutorError, match=r"is for linux/\w+, and the engine runs linux/riscv64"):
        Sandbox(SLIM).start()


def test_an_engine_over_ssh(engine, monkeypatch, tmp_path):
    ssh = shutil.which("ssh")
    assert ssh, "this needs OpenSSH's client"
    options = f"-F none -i {tmp_path}/key -o BatchMode=yes -o StrictHostKeyChecking=no"
    program(tmp_path, "ssh", f'exec {ssh} -q {options} -o UserKnownHostsFile=/dev/null "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "in").write_text("copied")
    with Sshd(engine.address.partition("unix://")[2], tmp_path / "key") as server:
        host = f"ssh://me@127.0.0.1:{server.server_address[1]}"
        remote = Container(host=host, runtime=CONTAINER.runtime)
        with Sandbox(remote, tools=[len], policy={"read_paths": {"/d/in": tmp_path / "in"}}) as box:
            code = "open('/d/in').read(), len(bytes(3_000_000)), bytes(3_000_000)"
            assert box.run(code).value == ("copied", 3_000_000, bytes(3_000_000))
        assert set(server.commands) == {b"docker system dial-stdio"}
        (tmp_path / "key").unlink()
        with pytest.raises(ExecutorError, match="logs in there without a prompt"):
            Sandbox(remote).start()

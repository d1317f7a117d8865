"""`codeact serve`."""

import argparse
import os
import secrets
import signal
from pathlib import Path

from codeact.cli import options
from codeact_harness.errors import ConfigError, require
from codeact_harness.executors import Executor
from codeact_harness.policy import Policy
from codeact_harness.sandbox import Sandbox

_MODULES = ("prometheus_client", "python_multipart", "starlette", "uvicorn")
_SIGNAL_DELAY = 0.2


def serve(arguments: argparse.Namespace) -> int:
    for module in _MODULES:
        require(module, extra="server")
    from codeact.server.logs import start_logging
    from codeact.server.server import Endpoint, Server
    from codeact.server.settings import OPERATOR, Settings, check_token

    endpoint = Endpoint(
        host=arguments.host,
        port=arguments.port,
        tls_cert=arguments.tls_cert,
        tls_key=arguments.tls_key,
        behind_proxy=arguments.behind_proxy,
    )
    settings = Settings() if arguments.settings is None else Settings.load(arguments.settings)
    policy = Policy() if arguments.policy is None else Policy.load(arguments.policy)
    given_token = os.environ.get("CODEACT_TOKEN", "").strip()
    try:
        token = check_token(given_token or secrets.token_hex(24))
    except ValueError as error:
        raise ConfigError(f"CODEACT_TOKEN {error}. Set it again.") from None
    executor = options.executor_from(arguments).resolve()

    state = Path(arguments.state).expanduser() if arguments.state else None
    server = Server(executor, policy, settings, token, endpoint, arguments.audit, state)
    _try_one_guest(executor.for_tenant(OPERATOR), server.operators_ceiling)
    log_writer = start_logging(verbose=arguments.verbose)
    signal.signal(signal.SIGTERM, lambda *_: server.drain())
    signal.signal(signal.SIGINT, lambda *_: server.stop())
    server.start()
    print(f"export CODEACT_URL={server.url}", flush=True)
    if not given_token:
        print(f"export CODEACT_TOKEN={token}", flush=True)
    try:
        # A signal that lands on another thread does not end this one's wait.
        while not server.stopped.block(_SIGNAL_DELAY):
            pass
        server.stopped.result()
    finally:
        log_writer.stop()
    return 0


def _try_one_guest(executor: Executor, ceiling: Policy) -> None:
    """A broken set-up is then the operator's error, and not each client's."""
    usual = Policy()
    small: dict[str, float] = {"memory": min(ceiling.memory, usual.memory)}
    if executor.capabilities.linux:
        small["cpus"] = min(ceiling.cpus, usual.cpus)
    with Sandbox(executor, policy=ceiling.model_copy(update=small)):
        pass

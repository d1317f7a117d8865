"""`codeact mcp`."""

import argparse
import contextlib

from codeact.cli import host_tools, options
from codeact_harness.errors import require
from codeact_harness.sandbox import Sandbox

# A desktop client stays open for days, and the guest ends with this process anyway.
_LIFETIME = 30 * 24 * 3600


def mcp(arguments: argparse.Namespace) -> int:
    require("mcp.server", extra="mcp")
    from codeact.integrations.mcp_server import make_server
    from codeact.integrations.mcp_server.approvals import ask_client

    policy = options.policy_from(arguments)
    if "lifetime" not in policy.model_fields_set:
        policy = policy.model_copy(update={"lifetime": _LIFETIME})
    executor = options.executor_from(arguments)
    with contextlib.ExitStack() as servers:
        tools = host_tools.tools_from(arguments, executor, servers)
        tools = host_tools.gated(tools, arguments, ask_client)
        sandbox = Sandbox(executor, tools=tools, policy=policy, skills=arguments.skills)
        servers.enter_context(sandbox)
        make_server(
            sandbox, arguments.max_observation, arguments.max_stubs, shell=arguments.shell
        ).run()
    return 0

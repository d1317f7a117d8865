"""llm-sandbox on Docker, in our image, with its set-up skipped and its network off."""

import contextlib

from llm_sandbox import SandboxSession

# The shell ends on SIGTERM at once, where `sleep` as PID 1 would wait to be killed.
RUNTIME = {"network_disabled": True, "command": ["sh", "-c", "trap exit TERM; sleep 3600 & wait"]}
OPTIONS = {"keep_template": True, "skip_environment_setup": True, "runtime_configs": RUNTIME}


@contextlib.contextmanager
def started(image: str):
    with SandboxSession(image=image, **OPTIONS) as session:
        yield lambda code: session.run(code).stdout

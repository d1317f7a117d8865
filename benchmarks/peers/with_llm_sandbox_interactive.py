"""llm-sandbox's session that keeps its variables. The image must have IPython."""

import contextlib

from llm_sandbox import InteractiveSandboxSession
from with_llm_sandbox import OPTIONS


@contextlib.contextmanager
def started(image: str):
    session = InteractiveSandboxSession(image=image, **OPTIONS)
    # Even with its set-up skipped, it would install IPython into an environment of its own.
    session._python_exec_path, session._pip_exec_path = "python", "true"
    with session:
        yield lambda code: session.run(code).stdout

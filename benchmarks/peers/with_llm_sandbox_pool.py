"""llm-sandbox's own pool. It takes a container back after use, and hands it out again."""

import atexit
import contextlib
import functools

from llm_sandbox import SandboxSession
from llm_sandbox.pool import PoolConfig, create_pool_manager
from with_llm_sandbox import OPTIONS


@functools.cache
def pool_of(image: str):
    config = PoolConfig(min_pool_size=1, max_pool_size=1)
    atexit.register((pool := create_pool_manager(config=config, image=image, **OPTIONS)).close)
    # A pooled session looks for the environment that the skipped set-up would have made.
    with SandboxSession(pool=pool) as session:
        folder = "/sandbox/.sandbox-venv/bin"
        session.execute_command(f"sh -c 'mkdir -p {folder}; ln -s $(which python) {folder}'")
    return pool


@contextlib.contextmanager
def started(image: str):
    with SandboxSession(pool=pool_of(image)) as session:
        yield lambda code: session.run(code).stdout

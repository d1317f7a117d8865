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
    return pool


@contextlib.contextmanager
def started(image: str):
    with SandboxSession(pool=pool_of(image), skip_environment_setup=True) as session:
        yield lambda code: session.run(code).stdout

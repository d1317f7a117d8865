"""The only module that imports litellm. It does so on first use, and keeps it off the network."""

import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from codeact_harness.common import Promise, in_thread, logged

# Without these, it loads .env into the environment, and downloads two files from its makers.
_QUIET = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
_lock = threading.Lock()


def litellm() -> Any:
    """It is imported on a thread, where Ctrl-C cannot leave it half imported."""
    return begin_import().result()


def begin_import() -> Promise[Any]:
    with _lock:
        return _importing()


@functools.cache
def _importing() -> Promise[Any]:
    return in_thread(_import)


def _import() -> Any:
    warnings.filterwarnings(
        "ignore", ".*`ReadOnly` qualifier"
    )  # pydantic's, on litellm's own types
    with _as_if_set(_QUIET):
        import litellm

        with logged("load litellm's list of Anthropic headers", ImportError, AttributeError):
            from litellm import anthropic_beta_headers_manager

            anthropic_beta_headers_manager.reload_beta_headers_config()  # else at the first call
    litellm.suppress_debug_info = True  # or it prints a banner to stdout with each error
    return litellm


@contextlib.contextmanager
def _as_if_set(defaults: dict[str, str]) -> Iterator[None]:
    """Really setting them, and then deleting them, would break a thread that copies os.environ."""
    get = os.environ.get
    vars(os.environ)["get"] = lambda key, default=None: get(key, defaults.get(key, default))
    try:
        yield
    finally:
        del vars(os.environ)["get"]

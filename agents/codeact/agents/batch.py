"""Many runs of one agent, a few at a time."""

import contextvars
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from codeact.prediction import Prediction
from codeact_harness.common import CancelScope, at_least_one
from codeact_harness.errors import ConfigError


def run_batch(
    call: Callable[[Mapping[str, Any], CancelScope], Prediction],
    inputs: Iterable[Mapping[str, Any]],
    concurrency: int,
    progress: bool | None,
) -> list[Prediction | Exception]:
    from tqdm import tqdm

    inputs = list(inputs) if isinstance(inputs, Iterable) else [inputs]
    if not all(isinstance(one, Mapping) for one in inputs):
        raise ConfigError('batch takes a list of dicts: agent.batch([{"question": "..."}]).')

    def attempt(one: Mapping[str, Any]) -> Prediction | Exception:
        try:
            scope.check()
            return call(one, scope)
        except Exception as error:
            return error

    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    hidden, scope, failed = not (is_watched if progress is None else progress), CancelScope(), 0
    threads = ThreadPoolExecutor(at_least_one("concurrency", concurrency), "codeact-batch")
    try:
        futures = [threads.submit(contextvars.copy_context().run, attempt, one) for one in inputs]
        with tqdm(total=len(futures), unit="run", disable=hidden) as bar:
            for future in as_completed(futures):
                if isinstance(future.result(), Exception):
                    bar.set_postfix(failed=(failed := failed + 1), refresh=False)
                bar.update()
        return [future.result() for future in futures]
    finally:  # on Ctrl-C, start no more and end those under way
        scope.cancel()
        threads.shutdown(wait=False, cancel_futures=True)

"""Many calls, a few at a time, with a progress bar."""

import contextvars
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from codeact_harness.common import CancelScope, at_least_one

Item = TypeVar("Item")
Result = TypeVar("Result")


def run_batch(
    call: Callable[[Item, CancelScope], Result],
    items: Sequence[Item],
    concurrency: int,
    progress: bool | None,
    *,
    unit: str,
    waits_for_cancelled: bool = False,
) -> list[Result | Exception]:
    """On Ctrl-C it starts no more, and cancels the scope of those that are under way."""
    from tqdm import tqdm

    def attempt(item: Item) -> Result | Exception:
        try:
            scope.check()
            return call(item, scope)
        except Exception as error:
            return error

    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    is_shown = is_watched if progress is None else progress
    scope = CancelScope()
    failed = 0
    threads = ThreadPoolExecutor(at_least_one("concurrency", concurrency), "codeact-batch")
    try:
        futures = [threads.submit(contextvars.copy_context().run, attempt, one) for one in items]
        with tqdm(total=len(futures), unit=unit, disable=not is_shown) as bar:
            for future in as_completed(futures):
                if isinstance(future.result(), Exception):
                    failed += 1
                    bar.set_postfix(failed=failed, refresh=False)
                bar.update()
        return [future.result() for future in futures]
    finally:
        scope.cancel()
        threads.shutdown(wait=waits_for_cancelled, cancel_futures=True)

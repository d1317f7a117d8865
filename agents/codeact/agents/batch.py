"""Many runs of one agent, a few at a time."""

import contextvars
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from codeact.prediction import Prediction
from codeact.runtime.effects import Loop
from codeact.runtime.runner import Cancelled, Run
from codeact_harness.common.units import at_least_one
from codeact_harness.errors import ConfigError

Inputs = Mapping[str, Any]


class Batch:
    def __init__(
        self,
        inputs: Iterable[Inputs],
        concurrency: int,
        new_run: Callable[[Inputs], Run],
        prepare: Callable[[Run], Loop],
    ) -> None:
        self._inputs = list(inputs) if isinstance(inputs, Iterable) else [inputs]
        if not all(isinstance(one, Mapping) for one in self._inputs):
            raise ConfigError('batch takes a list of dicts: agent.batch([{"question": "..."}]).')
        self._concurrency = at_least_one("concurrency", concurrency)
        self._new_run, self._prepare = new_run, prepare
        self._running: set[Run] = set()
        self._stopped = threading.Event()

    def run(self, progress: bool | None) -> list[Prediction | Exception]:
        from tqdm import tqdm

        is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        hidden = not (is_watched if progress is None else progress)
        threads, failed = ThreadPoolExecutor(self._concurrency, "codeact-batch"), 0
        try:
            futures = [
                threads.submit(contextvars.copy_context().run, self._attempt, one)
                for one in self._inputs
            ]
            with tqdm(total=len(futures), unit="run", disable=hidden) as bar:
                for future in as_completed(futures):
                    if isinstance(future.result(), Exception):
                        bar.set_postfix(failed=(failed := failed + 1), refresh=False)
                    bar.update()
            return [future.result() for future in futures]
        finally:  # on Ctrl-C, start no more and end those under way
            self._stopped.set()
            threads.shutdown(wait=False, cancel_futures=True)
            for run in self._running.copy():
                run.cancel()

    def _attempt(self, inputs: Inputs) -> Prediction | Exception:
        try:
            self._running.add(run := self._new_run(inputs))
            try:
                if self._stopped.is_set():
                    raise Cancelled
                return run.drive(self._prepare)
            finally:
                self._running.discard(run)
        except Exception as error:
            return error

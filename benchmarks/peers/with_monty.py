"""pydantic-monty: an interpreter of its own, in a worker process. Its pool is made each time."""

import contextlib

from pydantic_monty import Monty


@contextlib.contextmanager
def started(image: str):
    with Monty() as pool, pool.checkout(limits={"max_suspensions": 10**6}) as session:

        def run(code: str) -> str:
            printed = []
            session.feed_run(
                code,
                external_lookup={"echo": lambda n: n},
                print_callback=lambda _, text: printed.append(text),
            )
            return "".join(printed)

        yield run

"""`/run_code` under a trainer's load, and then under ten times what it can serve."""

import asyncio
import collections
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import sandbox_fusion as fusion

from tests.support.server import Served

REQUESTS, AT_ONCE = 10_000, 256
OVERLOAD, SECONDS = 10, 90
# With the default timeouts, verl waits so long.
PATIENCE = 30
ALLOWED_GROWTH = 30 << 20

DOUBLE = "print(int(input()) * 2)"
# Each of these is one request in a hundred, with the status that it must get.
ODD_ONES = {
    1: ("raise ValueError", "Finished"),
    2: ("while True: pass", "TimeLimitExceeded"),
    3: ("import time; time.sleep(9)", "TimeLimitExceeded"),
}


def is_right(number: int, url: str) -> bool:
    """Through SandboxFusion's own client, with its own retries."""
    code, status = ODD_ONES.get(number % 100, (DOUBLE, None))
    order = fusion.RunCodeRequest(code=code, language="python", stdin=str(number), run_timeout=0.3)
    reply = fusion.run_code(order, url, client_timeout=PATIENCE)
    if status:
        return reply.status == "Failed" and reply.run_result.status == status
    return reply.status == "Success" and reply.run_result.stdout == f"{number * 2}\n"


def trainers_load(served: Served) -> bool:
    url = served.url.replace("//", f"//codeact:{served.token}@")
    began = time.perf_counter()
    with ThreadPoolExecutor(AT_ONCE) as threads:
        right = sum(threads.map(is_right, range(REQUESTS), [url] * REQUESTS))
    print(
        f"{REQUESTS} requests, {AT_ONCE} at once, in {time.perf_counter() - began:.0f} s: "
        f"{REQUESTS - right} wrong, {served.metric('codeact_shed_total'):.0f} told to retry",
        flush=True,
    )
    return right == REQUESTS


async def post(served: Served, number: int) -> str:
    """A client that costs little, so that it can outrun the server on the same cores."""
    body = json.dumps({"code": DOUBLE, "language": "python", "stdin": str(number)})
    head = f"Host: a\r\nAuthorization: Bearer {served.token}\r\nConnection: close"
    request = f"POST /run_code HTTP/1.1\r\n{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    try:
        async with asyncio.timeout(PATIENCE):
            reader, writer = await asyncio.open_connection("127.0.0.1", served.port)
            try:
                writer.write(request.encode())
                reply = await reader.read()
            finally:
                writer.close()
    except OSError as error:
        return type(error).__name__
    if reply.startswith(b"HTTP/1.1 504"):
        return "retry"
    result = json.loads(reply.partition(b"\r\n\r\n")[2] or "{}").get("run_result") or {}
    return "right" if result.get("stdout") == f"{number * 2}\n" else "wrong"


async def capacity(served: Served) -> float:
    began = time.perf_counter()
    await asyncio.gather(*(post(served, number) for number in range(500)))
    return 500 / (time.perf_counter() - began)


async def overload(served: Served) -> bool:
    server = psutil.Process(served.process.pid)
    most = await capacity(served)
    answers: collections.Counter[str] = collections.Counter()
    sizes = []

    async def count(number: int) -> None:
        answer = await post(served, number)
        answers[answer] += 1

    began = time.perf_counter()
    sent = 0
    async with asyncio.TaskGroup() as tasks:
        while (elapsed := time.perf_counter() - began) < SECONDS:
            while sent < elapsed * most * OVERLOAD:
                tasks.create_task(count(sent))
                sent += 1
            if elapsed > len(sizes) * SECONDS / 9:
                sizes.append(server.memory_info().rss)
            await asyncio.sleep(0.01)
    print(f"It serves {most:.0f} a second. {sent / SECONDS:.0f} a second for {SECONDS} s: ", end="")
    print(f"{dict(answers)}. Its memory, in MiB: {[size >> 20 for size in sizes]}")
    is_flat = max(sizes[3:]) - sizes[2] < ALLOWED_GROWTH
    return is_flat and answers.keys() == {"right", "retry"}


def main() -> bool:
    with Served() as served:
        passed = trainers_load(served) & asyncio.run(overload(served))
        left = served.metric("codeact_sandboxes") + served.metric("codeact_queued")
    print(f"{left:.0f} sandboxes are left.")
    return passed and not left


if __name__ == "__main__":
    sys.exit(not main())

"""A Jupyter kernel as a local process: no container and no gateway, which is its best case."""

import contextlib
import subprocess

from jupyter_client.manager import start_new_kernel


@contextlib.contextmanager
def started(image: str):
    manager, client = start_new_kernel(
        extra_arguments=["--HistoryManager.enabled=False"], stderr=subprocess.DEVNULL
    )

    def run(code: str) -> str:
        request, output = client.execute(code, store_history=False), ""
        while True:
            message = client.get_iopub_msg(timeout=60)
            if message["parent_header"].get("msg_id") == request:
                output += message["content"].get("text", "")
                if message["content"].get("execution_state") == "idle":
                    client.get_shell_msg(timeout=60)
                    return output

    try:
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)

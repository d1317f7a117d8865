"""What `%%capture name` keeps."""

import contextlib
import io
import sys
from collections.abc import Collection, Iterator

from codeact_guest.kernel.notebook.display import Output, display


class Captured:
    def __init__(self) -> None:
        self.stdout = self.stderr = ""
        self.outputs: list[Output] = []

    @contextlib.contextmanager
    def _capturing(self, flags: Collection[str]) -> Iterator[None]:
        stdout = io.StringIO()
        stderr = io.StringIO()
        try:
            with contextlib.ExitStack() as redirections:
                if "--no-stdout" not in flags:
                    redirections.enter_context(contextlib.redirect_stdout(stdout))
                if "--no-stderr" not in flags:
                    redirections.enter_context(contextlib.redirect_stderr(stderr))
                if "--no-display" not in flags:
                    redirections.enter_context(display.captured_in(self.outputs))
                yield
        finally:
            self.stdout = stdout.getvalue()
            self.stderr = stderr.getvalue()

    def show(self) -> None:
        sys.stdout.write(self.stdout)
        sys.stderr.write(self.stderr)
        display(*self.outputs)

    __call__ = show

    def __str__(self) -> str:
        return self.stdout

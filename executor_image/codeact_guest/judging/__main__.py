"""`python __main__.py JOB ARGUMENT...`. It is compiled for each case, so it is short."""

import os
import sys

sys.path[0] = os.path.dirname(os.path.dirname(sys.path[0]))

from codeact_guest.judging import calls, check  # noqa: E402

sys.path[0] = os.getcwd()
job, *arguments = sys.argv[1:]
if job == "calls":
    calls.answer(*arguments)
elif job == "check":
    check.run()
else:
    calls.check_syntax(*arguments)

"""The tasks, by part and by kind.

Tune on "tuning" alone. "held-out" is for the final figures: whoever reads its transcripts, and then
changes a prompt, has spent it.
"""

from benchmarks.eval.tasks import (
    calculation,
    files,
    follow_ups,
    recovery,
    skills,
    sub_agents,
    tools,
)

_KINDS = {
    "calculation": calculation,
    "tools": tools,
    "files": files,
    "recovery": recovery,
    "follow-ups": follow_ups,
    "skills": skills,
    "sub-agents": sub_agents,
}

PARTS = {
    "tuning": {kind: module.TUNING for kind, module in _KINDS.items()},
    "held-out": {kind: module.HELD_OUT for kind, module in _KINDS.items()},
}

"""What a round shows: a table of its runs, and a transcript of each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.eval.models import Call
from benchmarks.eval.task import Task, Verdict

_COLUMNS = ["Agent", "Kind", "Tasks", "Right", "Wrong", "Unanswered", "Steps", "Read", "Written"]


@dataclass(frozen=True)
class Run:
    agent: str
    kind: str
    task: Task
    verdict: Verdict
    outcome: str
    """The answer, or the error that came in its place."""
    calls: Sequence[Call]

    def summary(self) -> str:
        return (
            f"{self.agent} {self.task.name}: {self.verdict} in {len(self.calls)} steps "
            f"(expected {self.task.expected!r}, got {self.outcome[:100]!r})"
        )

    def transcript(self) -> str:
        """Each reply as the model wrote it, after the messages that were new to its call."""
        parts = [self.summary()]
        seen = []
        for call in self.calls:
            for message in call.messages:
                if message not in seen and message["role"] != "assistant":
                    parts.append(f"===== {message['role']}\n{message['content']}")
            seen = call.messages
            parts.append(f"===== reply, {call.completion_tokens} tokens\n{call.reply}")
        return "\n".join(parts) + "\n"


def table(runs: Sequence[Run]) -> str:
    rows = [_COLUMNS, ["---"] * len(_COLUMNS)]
    for agent in dict.fromkeys(run.agent for run in runs):
        own = [run for run in runs if run.agent == agent]
        for kind in dict.fromkeys(run.kind for run in own):
            rows.append([agent, kind, *_figures([run for run in own if run.kind == kind])])
        rows.append([agent, "all", *_figures(own)])
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([*lines, "", "Steps (model calls) and tokens read and written are per task."])


def _figures(runs: Sequence[Run]) -> list[str]:
    verdicts = Counter(run.verdict for run in runs)
    calls = [call for run in runs for call in run.calls]
    return [
        str(len(runs)),
        *(str(verdicts[verdict]) for verdict in ("right", "wrong", "unanswered")),
        f"{len(calls) / len(runs):.1f}",
        f"{sum(call.prompt_tokens for call in calls) / len(runs):,.0f}",
        f"{sum(call.completion_tokens for call in calls) / len(runs):,.0f}",
    ]

"""deepagents' own suite, unchanged, and one of its agents with a scripted model."""

import pytest
from deepagents import create_deep_agent
from deepagents.backends import sandbox as theirs
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests import integration_tests

from codeact import DeepAgentsBackend, Policy, Sandbox
from tests.support.executors import EXECUTORS

pytestmark = [pytest.mark.container, pytest.mark.anyio]

# The suite expects what deepagents' own BaseSandbox no longer does.
OUTDATED = {"test_write_existing_file_fails": "deepagents now allows it"}
if hasattr(theirs, "_absolutize_glob_path"):
    kinds = "basic_pattern with_directories hidden_files_explicitly with_character_class"
    names = ["test_glob", *(f"test_glob_{kind}" for kind in [*kinds.split(), "with_question_mark"])]
    OUTDATED |= dict.fromkeys(names, "deepagents' glob now gives absolute paths, of files alone")


class TestSuite(integration_tests.SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @staticmethod
    def sandbox():
        with Sandbox(EXECUTORS["container"]) as box:
            yield DeepAgentsBackend(box)

    @pytest.fixture(autouse=True)
    def known_failure(self, request):
        if reason := OUTDATED.get(request.node.name):
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


def test_an_agent(executor, tmp_path):
    calls = [
        ("write_file", {"file_path": "/work/a.py", "content": "print(6 * 9)\n"}),
        ("execute", {"command": "ln -s a.py /work/link; sleep 60", "timeout": 600}),
        ("edit_file", {"file_path": "/work/a.py", "old_string": "9", "new_string": "7"}),
        ("read_file", {"file_path": "/work/a.py"}),
        ("execute", {"command": "python /work/a.py"}),
        ("execute", {"command": "seq 60000"}),
        ("write_file", {"file_path": "/work/last", "content": "saved"}),
    ]
    replies = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": str(n)}])
        for n, (name, args) in enumerate(calls)
    ]
    with Sandbox(executor, policy=Policy(write_paths={"/work": tmp_path}, timeout=3)) as box:
        model = Scripted(messages=iter([*replies, AIMessage("done")]))
        agent = create_deep_agent(model=model, backend=DeepAgentsBackend(box))
        messages = agent.invoke({"messages": "Fix it."})["messages"]
    _, slept, edited, read, ran, long, _ = (one.text for one in messages if one.type == "tool")
    assert "more than 3 s" in slept and "print(6 * 7)" in read and "codeact" not in edited + read
    assert ran.startswith("42\n") and "/work/link was not saved" in ran
    assert len(long) < 5000 and (tmp_path / "last").read_text() == "saved"

"""Each public name is explained, and the reference says what the docstrings do."""

import inspect

import pytest

import codeact
from codeact_harness.policy.keywords import PolicyFields
from scripts.docs import reference


def test_the_reference_is_up_to_date():
    committed = {page.name: page.read_text() for page in reference.FOLDER.iterdir()}
    assert committed == reference.pages(), "Run `make docs`."


def test_a_missing_docstring_fails(monkeypatch):
    monkeypatch.setattr(codeact.Sandbox.put, "__doc__", None)
    with pytest.raises(reference.IncompleteError, match=r"Sandbox\.put has no docstring"):
        reference.pages()


def test_so_does_an_argument_that_is_left_out(monkeypatch):
    text = codeact.Sandbox.__doc__.replace("labels:", "tags:")
    monkeypatch.setattr(codeact.Sandbox, "__doc__", text)
    with pytest.raises(reference.IncompleteError, match="Sandbox leaves out labels"):
        reference.pages()


def test_so_does_a_new_name(monkeypatch):
    monkeypatch.setattr(codeact, "__all__", [*codeact.__all__, "Unknown"])
    with pytest.raises(reference.IncompleteError, match="Unknown"):
        reference.pages()


@pytest.mark.parametrize("name", ["CodeAct", "Sandbox", "Policy", "Tool", "Pool", "Container"])
def test_signatures_use_short_names(name):
    signature = str(inspect.signature(getattr(codeact, name)))
    assert not any(path in signature for path in ("codeact", "collections.", "typing."))


def test_an_editor_is_shown_each_field_of_a_policy():
    assert list(PolicyFields.__annotations__) == list(codeact.Policy.model_fields)

"""Chooses the examples' model, and says which it is."""

import os

from codeact.testing import ScriptedLM


def model(*script: str) -> str | ScriptedLM:
    name = os.environ.get("CODEACT_MODEL", "").strip()
    print(f"Model: {name or 'scripted replies (set CODEACT_MODEL for a real one)'}")
    return name or ScriptedLM(script)

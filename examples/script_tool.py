"""The model saves a note in a vault, and has the user's own script read it in a sandbox."""

import json
import tempfile
from pathlib import Path

from _model import model

from codeact import ReAct, ScriptTool, Vault, printable

SCRIPT = [
    {"tool": "vault_write", "args": {"path": "note.txt", "content": "to be or not to be to"}},
    {"tool": "word_count", "args": {"file": "note.txt", "top": 1}},
    {"tool": "finish"},
    {"reasoning": "The script counted them.", "word": "to"},
]

with tempfile.TemporaryDirectory() as folder:
    vault = Vault(folder)
    counter = ScriptTool.load(Path(__file__).with_name("word_count.toml"), vault=vault)
    agent = ReAct("request -> word: str", [vault, counter], lm=model(*map(json.dumps, SCRIPT)))
    prediction = agent(request="Save 'to be or not to be to', and find its commonest word.")
for entry in prediction.history:
    print(printable(f"{entry.tool_name}: {entry.observation}"))
print("Answer:", printable(prediction.word))

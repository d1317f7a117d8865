"""Our models as the text of a row."""

import json
from datetime import datetime
from typing import TypeVar

import pydantic

from codeact.errors import StoreError

Model = TypeVar("Model", bound=pydantic.BaseModel)


def as_json(model: pydantic.BaseModel) -> str:
    """In ASCII. A guest's text may hold a NUL or a lone surrogate, which a database refuses."""
    return json.dumps(model.model_dump(), default=datetime.isoformat, separators=(",", ":"))


def from_json(kind: type[Model], text: str, conversation: str) -> Model:
    try:
        return kind.model_validate(json.loads(text))
    except ValueError:
        raise damaged(conversation) from None


def damaged(conversation: str) -> StoreError:
    return StoreError(
        f"The conversation {conversation!r} is damaged, or has just been deleted. Restore the "
        "database, or begin again with store.delete(id)."
    )

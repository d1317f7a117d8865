"""A chat about a spreadsheet. Any number of workers can serve it, and be restarted at any time.

Usage: python examples/chat_app.py [PORT [DATABASE_URL]], then open http://127.0.0.1:8000
It needs the extra `store`, and: pip install starlette uvicorn python-multipart
"""

import base64
import functools
import hashlib
import json
import secrets
import sys
from pathlib import Path

import uvicorn
from _chat_script import model
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import (
    FileResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import Route

from codeact import (
    ApprovalPending,
    CodeAct,
    CodeActError,
    Conversation,
    File,
    InputField,
    OutputField,
    PastCall,
    Signature,
    Store,
    current_call,
    tool,
)

PORT = int(sys.argv[1]) if sys.argv[1:] else 8000
DATABASE = sys.argv[2] if sys.argv[2:] else "sqlite:///chats.db"
MAX_UPLOAD = 50 << 20


class Analyst(Signature):
    """Answer questions about the user's spreadsheet, with a chart where that helps."""

    question: str = InputField()
    sheet: File | None = InputField(default=None)
    answer: str = OutputField()
    workbook: File | None = OutputField(default=None, desc="an .xlsx file, if they ask for one")


@tool(approve="later", approve_timeout="3d")
def send_email(to: str, text: str) -> str:
    """Send an e-mail, once the user has approved it."""
    # This one only prints. A real one would give the id to its mail service, as a key.
    print(f"E-mail {current_call().id} to {to!r}: {text!r}", flush=True)
    return "sent"


agent = CodeAct(Analyst, [send_email], lm=model(), executor="container")
store = Store(DATABASE)


@functools.lru_cache(maxsize=1000)
def open_chat(id: str) -> Conversation:
    """One that stays open keeps its container for a follow-up, until it has been idle a while."""
    return agent.conversation(id=id, store=store)


def id_of(request) -> str:
    # Another site's page cannot set a header. The hash keeps the cookie out of logs and labels.
    is_forged = request.method == "POST" and "x-chat" not in request.headers
    if is_forged or "user" not in request.cookies:
        raise HTTPException(403, "Reload the page.")
    return hashlib.sha256(request.cookies["user"].encode()).hexdigest()


def page(request):
    response = FileResponse(Path(__file__).with_suffix(".html"))
    user = request.cookies.get("user") or secrets.token_urlsafe()
    # Under "strict", a link from another site would come without the cookie, and replace it.
    response.set_cookie("user", user, max_age=30 * 86400, httponly=True, samesite="lax")
    return response


def history(request):
    chat = open_chat(id_of(request))
    calls = [describe(call) for call in chat.history]
    pending = [{"id": approval.id, "call": str(approval)} for approval in chat.pending]
    body = json.dumps({"calls": calls, "pending": pending})
    return Response(body, headers={"Cache-Control": "no-store"}, media_type="application/json")


def describe(call: PastCall) -> dict:
    shown = {"question": call.inputs["question"], "status": call.status, "error": call.error}
    if "sheet" in call.inputs:
        shown["sheet"] = call.inputs["sheet"].name
    prediction = call.prediction
    if prediction:
        shown["answer"] = prediction.answer
        shown["charts"] = [base64.b64encode(image.data).decode() for image in prediction.images]
        shown["has_workbook"] = prediction.workbook is not None
    return shown


def workbook(request):
    number = request.path_params["number"]
    for call in open_chat(id_of(request)).history[number : number + 1]:
        if call.prediction and call.prediction.workbook:
            headers = {"Content-Disposition": 'attachment; filename="workbook.xlsx"'}
            data = call.prediction.workbook.data
            return Response(data, headers=headers, media_type="application/octet-stream")
    return RedirectResponse("/")


def new_chat(request):
    store.delete(id_of(request))
    return Response()


async def ask(request):
    chat = await run_in_threadpool(open_chat, id_of(request))
    async with request.form(max_files=1) as form:
        inputs = {"question": str(form.get("question", ""))}
        upload = form.get("sheet")
        if getattr(upload, "filename", None):
            if upload.size > MAX_UPLOAD:
                raise HTTPException(413, f"A file may have {MAX_UPLOAD >> 20} MiB.")
            inputs["sheet"] = File(name=upload.filename, data=await upload.read())

    async def updates():
        async for event in chat.astream(**inputs):
            if event.kind == "delta":
                yield {"text": event.text, "attempt": event.attempt}
            elif event.kind == "action":
                yield {"code": event.code}

    return as_lines(updates())


async def resolve(request):
    chat = await run_in_threadpool(open_chat, id_of(request))
    decisions = await request.json()

    async def updates():
        yield {}
        await chat.aresolve(decisions)

    return as_lines(updates())


def as_lines(updates) -> StreamingResponse:
    """If the browser leaves, as with Stop, the stream is cancelled, and so is the call."""

    async def lines():
        try:
            async for update in updates:
                yield json.dumps(update) + "\n"
        except ApprovalPending:
            pass  # The history has it.
        except CodeActError as error:
            yield json.dumps({"error": f"{type(error).__name__}: {error}"}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


app = Starlette(
    routes=[
        Route("/", page),
        Route("/history", history),
        Route("/workbook/{number:int}", workbook),
        Route("/ask", ask, methods=["POST"]),
        Route("/resolve", resolve, methods=["POST"]),
        Route("/new", new_chat, methods=["POST"]),
    ],
    middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
    exception_handlers={CodeActError: lambda _, error: PlainTextResponse(str(error), 500)},
)

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=PORT)

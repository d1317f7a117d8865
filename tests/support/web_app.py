"""An agent behind WSGI and ASGI. Its model is scripted."""

import os

from codeact import CodeAct, Pool, Sandbox


def double(number: int) -> int:
    return 2 * number


def model(messages):
    return "```python\nfinal_answer(double(number))\n```"


# As an application would at import. Under --preload, the workers are forked with all this alive.
pool = Pool(os.environ["EXECUTOR"], 1).wait()
kept = Sandbox(pool).start()
agent = CodeAct("number: int -> answer: int", [double], lm=model, executor=pool)


def wsgi(environ, start_response):
    answer = agent(number=int(environ["QUERY_STRING"])).answer
    start_response("200 OK", [])
    return [b"%d" % answer]


async def asgi(scope, receive, send):
    prediction = await agent.acall(number=int(scope["query_string"]))
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"%d" % prediction.answer})

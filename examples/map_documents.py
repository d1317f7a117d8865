"""An agent's code asks a sub-agent about each of 100 tickets, all within one budget."""

import json
import os

from _model import model

from codeact import Budget, CodeAct, Predict, printable

COMPLAINTS = {
    "I was charged twice.": "billing",
    "The parcel never came.": "shipping",
    "The lid is cracked.": "product",
}
TICKETS = [f"Order {number}: {[*COMPLAINTS][number % 3]}" for number in range(100)]
MAP = """```python
import asyncio, collections
teams = await asyncio.gather(*[classify(ticket) for ticket in tickets])
counts = dict(collections.Counter(teams))
print(counts)
```"""


def scripted_reader(messages: list[dict]) -> str:
    """It stands in for the model that reads one ticket."""
    (team,) = [team for words, team in COMPLAINTS.items() if words in messages[-1]["content"]]
    return json.dumps({"team": team})


classify = Predict(
    "ticket: str -> team: Literal['billing', 'shipping', 'product']",
    instructions="Say which team should answer a customer's ticket.",
    lm=os.environ.get("CODEACT_MODEL", "").strip() or scripted_reader,
).as_tool("classify", max_concurrency=16)

agent = CodeAct(
    "tickets: list[str] -> tickets_per_team: dict[str, int]",
    tools=[classify],
    budget=Budget(tokens=50_000, time="10m"),
    lm=model(MAP, "```python\nfinal_answer(counts)\n```"),
)


def main() -> None:
    prediction = agent(tickets=TICKETS)
    print(f"{len(TICKETS)} documents, {prediction.usage.calls} model calls")
    print(printable(str(prediction.tickets_per_team)))


if __name__ == "__main__":
    main()

"""One task and three tools, as CodeAct and as ReAct. The products are made up."""

import json

from _model import model

from codeact import CodeAct, ReAct, printable, tool

PRICES = {"steel kettle": 40.0, "glass kettle": 25.0, "toaster": 30.0}
STOCK = {"steel kettle": 3, "glass kettle": 0, "toaster": 8}


def search(word: str) -> list[str]:
    """The products whose name has this word."""
    return [name for name in PRICES if word.lower() in name]


def price(product: str) -> float:
    """In dollars."""
    return PRICES[product]


@tool(timeout=5, max_calls=20)
def in_stock(product: str) -> int:
    """How many are in the warehouse."""
    return STOCK[product]


CODE = """```python
best = min(filter(in_stock, search("kettle")), key=price)
final_answer(product=best, dollars=price(best))
```"""
CHOICES = [
    {"thought": "Which kettles are there?", "tool": "search", "args": {"word": "kettle"}},
    {"thought": "Is this one in?", "tool": "in_stock", "args": {"product": "glass kettle"}},
    {"thought": "And the other?", "tool": "in_stock", "args": {"product": "steel kettle"}},
    {"thought": "It is.", "tool": "price", "args": {"product": "steel kettle"}},
    {"thought": "That is all.", "tool": "finish", "args": {}},
    {"reasoning": "Only one is in stock.", "product": "steel kettle", "dollars": 40},
]

for kind, script in ((CodeAct, [CODE]), (ReAct, map(json.dumps, CHOICES))):
    agent = kind(
        "question -> product: str, dollars: float", [search, price, in_stock], lm=model(*script)
    )
    found = agent(question="Which is the cheapest kettle in stock?")
    print(
        f"{kind.__name__}: {printable(found.product)}, ${found.dollars}, {found.usage.calls} calls"
    )

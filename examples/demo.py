"""An agent analyses a CSV file in a sandbox, and calls a tool that runs on the host.

Set CODEACT_MODEL to a litellm model name to use a real model. Otherwise the replies are scripted.
"""

import sys
import textwrap
from pathlib import Path

from _model import model

from codeact import CodeAct, CodeActError, printable

SCRIPT = [
    """I will look at the data first.
```python
import csv, io
rows = list(csv.DictReader(io.StringIO(csv_text)))
print(len(rows), "rows; the first is", rows[0])
```""",
    """Prices are in several currencies, so I will convert them.
```python
revenue = {}
for row in rows:
    dollars = int(row["units"]) * float(row["unit_price"]) * usd_rate(row["currency"])
    revenue[row["region"]] = round(revenue.get(row["region"], 0) + dollars, 2)
revenue
```""",
    """That settles it.
```python
best = max(revenue, key=revenue.get)
final_answer(region=best, revenue_usd=revenue[best])
```""",
]


def usd_rate(currency: str) -> float:
    """US dollars for one unit of a currency such as "EUR". These rates are made up."""
    return {"USD": 1.0, "EUR": 1.1, "GBP": 1.3}[currency]


def main() -> None:
    agent = CodeAct(
        "csv_text, question -> region: str, revenue_usd: float",
        tools=[usd_rate],
        lm=model(*SCRIPT),
    )
    prediction = agent(
        csv_text=Path(__file__).with_name("sales.csv").read_text(),
        question="Which region has the highest revenue in US dollars?",
    )

    for entry in prediction.history:
        print(f"\nStep {entry.step}: {printable(entry.thought)}")
        print(textwrap.indent(printable(entry.code), "  | "))
        if entry.observation:
            print(textwrap.indent(printable(entry.observation), "  > "))
    print(f"\nAnswer: {printable(prediction.region)}, ${prediction.revenue_usd:,.2f}")


if __name__ == "__main__":
    try:
        main()
    except CodeActError as error:
        sys.exit(f"codeact: {error}")

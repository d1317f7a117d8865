"""The chat's model. The scripted one knows sheets with `region` and `units`, such as sales.csv."""

import os

from codeact import LM

STEP = """I will total the units of each region.
```python
import pandas as pd
table = pd.read_csv(sheet) if sheet.lower().endswith(".csv") else pd.read_excel(sheet)
totals = table.groupby("region")["units"].sum()
{}
```"""
CHART = """totals.plot.bar(rot=0, ylabel="units", figsize=(6, 2.5))
print(f"The most units were sold in {totals.idxmax()}: {totals.max()}.")"""
WORKBOOK = """totals.to_excel("totals.xlsx")
final_answer(f"The workbook has {totals.sum()} units in {len(totals)} regions.", "totals.xlsx")"""
EMAIL = """status = send_email("sales@example.com", f"We sold {totals.sum()} units.")
print(f"The e-mail was {status}.")"""


def scripted(messages: list[dict]) -> str:
    last = messages[-1]["content"]
    last = last if isinstance(last, str) else last[0]["text"]
    if not last.startswith("Observation"):
        question = last.rpartition("question = ")[2].partition("\n")[0].lower()
        if "mail" in question:
            return STEP.format(EMAIL)
        return STEP.format(WORKBOOK if "workbook" in question else CHART)
    if "not approved" in last:
        return "I have not sent it."
    if "Traceback" in last:
        return "These scripted replies need sales.csv first."
    return last.split("\n")[1]


def model():
    name = os.environ.get("CODEACT_MODEL", "").strip()
    hint = "upload examples/sales.csv, ask anything, and then ask for a workbook or an e-mail"
    print(f"Model: {name or f'scripted replies; {hint} (set CODEACT_MODEL for a real one)'}")
    return LM(name, stream=True) if name else scripted

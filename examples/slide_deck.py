"""An agent reads a skill, and makes a slide deck with its script.

Usage: python examples/slide_deck.py [FOLDER]
"""

import sys
from pathlib import Path

from _model import model

from codeact import CodeAct, File, printable

HERE = Path(__file__).parent
READ = "```python\nprint(read_skill('slide-deck'))\n```"
MAKE = """```python
import pandas
from house_deck import save_deck
units = pandas.read_csv(sales).groupby("region").units.sum()
points = [f"{region}: {count} units" for region, count in units.items()]
save_deck("sales.pptx", "Sales", {"By region": points, "Next steps": [f"Visit {units.idxmin()}"]})
final_answer("sales.pptx")
```"""

agent = CodeAct(
    "sales: File, request -> deck: File",
    instructions="You work for the sales team, whose readers have little time.",
    skills=[HERE / "skills"],
    executor="container",
    lm=model(READ, MAKE),
)


def main(folder: Path) -> None:
    prediction = agent(sales=File(HERE / "sales.csv"), request="Slides on units sold by region.")
    print(printable(prediction.history[-1].observation))
    folder.mkdir(exist_ok=True)
    print("Saved:", prediction.deck.save(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "slides"))

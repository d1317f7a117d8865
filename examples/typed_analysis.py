"""A CSV file goes in, and validated pydantic models come out. An argument names a run record."""

import sys
from pathlib import Path

import pydantic
from _model import model

from codeact import CodeAct, InputField, OutputField, Signature, printable


class Region(pydantic.BaseModel):
    name: str
    units: int = pydantic.Field(ge=0)


class RankRegions(Signature):
    """Rank the regions by the units that they sold."""

    csv_text: str = InputField(desc="one row for each sale")
    regions: list[Region] = OutputField(desc="the best first")


SCRIPT = """I will add up the units.
```python
import collections, csv, io
units = collections.Counter()
for row in csv.DictReader(io.StringIO(csv_text)):
    units[row["region"]] += int(row["units"])
final_answer([{"name": name, "units": count} for name, count in units.most_common()])
```"""

agent = CodeAct(RankRegions, lm=model(SCRIPT), record=sys.argv[1] if sys.argv[1:] else None)
for region in agent(csv_text=Path(__file__).with_name("sales.csv").read_text()).regions:
    print(f"{printable(region.name)}: {region.units}")

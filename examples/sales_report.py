"""From a CSV file in /data to a table, a plot and a workbook on the host. No model is involved.

Usage: python examples/sales_report.py [FOLDER]
"""

import sys
from pathlib import Path

from codeact import Policy, Sandbox, printable

STEPS = [
    """
import pandas as pd
sales = pd.read_csv("/data/sales.csv", parse_dates=["date"])
units = sales.pivot_table("units", "region", "product", aggfunc="sum", fill_value=0)
units
""",
    """
axes = units.plot.bar(rot=0, title="Units sold, January to March", ylabel="units")
axes.figure.savefig("/out/units.png")
units.to_excel("/out/units.xlsx")
""",
]


def main(folder: Path) -> None:
    policy = Policy(
        read_paths={"/data/sales.csv": Path(__file__).with_name("sales.csv")},
        write_paths={"/out": folder},
    )
    with Sandbox("container", policy=policy) as box:
        for code in STEPS:
            result = box.run(code)
            if result.error:
                sys.exit(printable(result.error.traceback or result.error.message))
            print(printable(result.text), *(f"[{shown.mime}]" for shown in result.artifacts))
    print("Saved:", *sorted(folder.iterdir()))


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "report"))

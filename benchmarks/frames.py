"""A frame in and out, beside Arrow IPC written and read each way plus the bare channel."""

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.floor import Floor
from benchmarks.measure import interleave, report, timed
from codeact import Policy, Sandbox


def make(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    words = pd.Series([f"item {n}" for n in range(1000)]).take(random.integers(0, 1000, rows))
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "price": random.random(rows),
            "when": pd.date_range("2020", periods=rows, freq="s", tz="UTC"),
            "name": words.array,
            "kind": pd.Categorical.from_codes(random.integers(0, 3, rows), ["a", "b", "c"]),
        }
    )


def through_arrow(frame: pd.DataFrame, floor: Floor) -> None:
    for cross in (floor.upload, floor.download):
        table, sink = pa.Table.from_pandas(frame), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        data = sink.getvalue()
        cross(round(data.size / 2**20))
        frame = pa.ipc.open_stream(data).read_pandas()


def main() -> None:
    small, large = make(10**5), make(10**6)
    with Sandbox("container", policy=Policy(memory="1g")) as box, Floor() as floor:
        pd.testing.assert_frame_equal(box.run("frame", {"frame": large}).value, large)
        contenders = {
            "Arrow IPC and the bare channel": timed(lambda: through_arrow(large, floor)),
            "codeact": timed(lambda: box.run("frame", {"frame": large}).value),
            "codeact, a tenth of the rows": timed(lambda: box.run("frame", {"frame": small}).value),
        }
        report("A million rows, in and out", interleave(contenders, rounds=7))

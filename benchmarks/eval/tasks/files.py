"""Questions about a file whose layout the question does not give."""

import json
import statistics
from collections import Counter

from benchmarks.eval.task import Attachment, Task
from benchmarks.eval.tasks.data import (
    BOOKS,
    ORDERS,
    REQUESTS,
    TRIPS,
    WORDS,
    as_csv,
    largest,
    totals,
)

ORDERS_CSV = Attachment("orders.csv", as_csv(ORDERS))
TRIPS_CSV = Attachment("trips.csv", as_csv(TRIPS))
_BOOKS_JSON = Attachment("library.json", json.dumps({"books": BOOKS}, indent=1))
_LOG = Attachment(
    "server.log",
    "".join(f"[{one['level']}] service={one['service']} took={one['ms']}ms\n" for one in REQUESTS),
)
_NOTES = Attachment(
    "notes.txt", "".join(" ".join(WORDS[at : at + 9]) + "\n" for at in range(0, len(WORDS), 9))
)

TUNING = [
    Task(
        "count-returned",
        "How many orders were returned?",
        sum(order["state"] == "returned" for order in ORDERS),
        inputs={"orders": ORDERS_CSV},
    ),
    Task(
        "best-region",
        "Which region ordered the most units?",
        largest(totals(ORDERS, by="region", of="units")),
        inputs={"orders": ORDERS_CSV},
    ),
    Task(
        "march-distance",
        "What distance was driven in March? Round to 2 decimals.",
        round(sum(trip["km"] for trip in TRIPS if trip["day"].startswith("2025-03")), 2),
        inputs={"trips": TRIPS_CSV},
    ),
    Task(
        "poetry-pages",
        "How many pages do the poetry books have, together?",
        totals(BOOKS, by="genre", of="pages")["poetry"],
        inputs={"library": _BOOKS_JSON},
    ),
    Task(
        "billing-errors",
        "How many errors did the billing service log?",
        sum(one["level"] == "ERROR" and one["service"] == "billing" for one in REQUESTS),
        inputs={"log": _LOG},
    ),
]

HELD_OUT = [
    Task(
        "van-parcels",
        "How many parcels were carried by van?",
        totals(TRIPS, by="vehicle", of="parcels")["van"],
        inputs={"trips": TRIPS_CSV},
    ),
    Task(
        "pending-value",
        "What is the total value of the pending orders? Round to 2 decimals.",
        round(sum(o["units"] * o["unit_price"] for o in ORDERS if o["state"] == "pending"), 2),
        inputs={"orders": ORDERS_CSV},
    ),
    Task(
        "long-crime-books",
        "How many crime books have more than 300 pages?",
        sum(book["genre"] == "crime" and book["pages"] > 300 for book in BOOKS),
        inputs={"library": _BOOKS_JSON},
    ),
    Task(
        "search-latency",
        "How many milliseconds did the search service take on average? Round to 2 decimals.",
        round(statistics.fmean(one["ms"] for one in REQUESTS if one["service"] == "search"), 2),
        inputs={"log": _LOG},
    ),
    Task(
        "commonest-word",
        "How many times does the most frequent word occur?",
        max(Counter(WORDS).values()),
        inputs={"notes": _NOTES},
    ),
]

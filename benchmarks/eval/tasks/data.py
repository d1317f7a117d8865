"""Made-up records, the same in every run."""

import csv
import io
import random

_random = random.Random(2026)


def _pick(choices):
    """Only `random()` is promised to give the same sequence in every version of Python."""
    return choices[int(_random.random() * len(choices))]


def _amount(least, most):
    return _pick(range(least * 100, most * 100)) / 100


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def totals(rows, by, of):
    sums = {}
    for row in rows:
        sums[row[by]] = sums.get(row[by], 0) + row[of]
    return sums


def largest(amounts):
    """The key with the largest value. A tie would make the task unfair."""
    first, second = sorted(amounts, key=amounts.get, reverse=True)[:2]
    assert amounts[first] > amounts[second]
    return first


ORDERS = [
    {
        "order_id": 5000 + number,
        "region": _pick(["north", "south", "east", "west"]),
        "state": _pick(["shipped", "shipped", "returned", "pending"]),
        "units": _pick(range(1, 12)),
        "unit_price": _amount(2, 90),
    }
    for number in range(240)
]

TRIPS = [
    {
        "day": f"2025-{_pick(range(1, 7)):02}-{_pick(range(1, 29)):02}",
        "depot": _pick(["Harbour", "Airport", "Midtown", "Quarry"]),
        "vehicle": _pick(["van", "truck", "bike"]),
        "km": _amount(1, 140),
        "parcels": _pick(range(1, 60)),
    }
    for _ in range(300)
]

REQUESTS = [
    {
        "level": _pick(["INFO", "INFO", "INFO", "WARN", "ERROR"]),
        "service": _pick(["billing", "search", "login", "export"]),
        "ms": _pick(range(3, 900)),
    }
    for _ in range(400)
]

BOOKS = [
    {
        "isbn": f"B{1000 + number}",
        "genre": _pick(["crime", "poetry", "history", "travel"]),
        "pages": _pick(range(60, 800)),
        "loans": [_pick(range(1, 30)) for _ in range(_pick(range(4)))],
    }
    for number in range(90)
]

READINGS = [_amount(10, 35) for _ in range(500)]
SCORES = [_pick(range(1, 1000)) for _ in range(500)]
WORDS = [
    _pick(["river", "stone", "lantern", "orchard", "meadow", "copper", "harvest", "winter"])
    for _ in range(900)
]

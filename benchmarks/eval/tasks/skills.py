"""Questions that only one of a folder's skills can answer."""

import runpy
from pathlib import Path

from benchmarks.eval.task import Task

SKILLS = Path(__file__).parents[1] / "skills"


def _script(skill: str, name: str) -> dict:
    return runpy.run_path(str(SKILLS / skill / "scripts" / f"{name}.py"))


def _task(name: str, question: str, expected: int | float | str) -> Task:
    return Task(name, question, expected, skills=SKILLS)


TUNING = [
    _task(
        "parcel-fee",
        "What do we charge to ship a parcel of 7.5 kg to zone B?",
        _script("shipping-fees", "shipping")["fee"](7.5, "B"),
    ),
    _task(
        "trip-expenses",
        "I drove 412 km on a business trip, and was away for 3 nights. How much is paid back?",
        round(412 * 0.37 + 3 * 43, 2),
    ),
    _task(
        "gold-points",
        "How many loyalty points does a gold customer earn with a purchase of 240?",
        _script("loyalty-points", "loyalty")["points"](240, "gold"),
    ),
]

HELD_OUT = [
    _task(
        "order-code",
        "What is the code of our order number 5821?",
        _script("order-codes", "order_codes")["code_for"](5821),
    ),
    _task(
        "days-of-leave",
        "An employee has been with us for 11 years, and has 2 children. How many days of leave "
        "does she get?",
        23 + 2 * (11 // 3) + 4 * 2,
    ),
    _task(
        "two-parcels",
        "What do we charge in all for a parcel of 3 kg to zone C and one of 12 kg to zone A?",
        round(sum(map(_script("shipping-fees", "shipping")["fee"], (3, 12), "CA")), 2),
    ),
]

"""Questions that make sense only after an earlier one."""

import math

from benchmarks.eval.task import Task
from benchmarks.eval.tasks import toolkits
from benchmarks.eval.tasks.data import ORDERS, TRIPS
from benchmarks.eval.tasks.files import ORDERS_CSV, TRIPS_CSV
from benchmarks.eval.tasks.toolkits import MANAGERS, SALARIES, STOCK

TUNING = [
    Task(
        "squares-then-cubes",
        earlier_questions=["What is the sum of the squares of the integers from 1 to 340?"],
        question="And of their cubes?",
        expected=sum(n**3 for n in range(1, 341)),
    ),
    Task(
        "south-then-shipped",
        earlier_questions=["How many orders came from the south?"],
        question="How many of those were shipped?",
        expected=sum(o["region"] == "south" and o["state"] == "shipped" for o in ORDERS),
        inputs={"orders": ORDERS_CSV},
    ),
    Task(
        "mixer-then-grill",
        earlier_questions=["How many units of the mixer are in stock?"],
        question="How many more is that than of the grill?",
        expected=STOCK["mixer"] - STOCK["grill"],
        tools=toolkits.shop,
    ),
]

HELD_OUT = [
    Task(
        "choices-then-remainder",
        earlier_questions=["In how many ways can 9 things be chosen from 41?"],
        question="What is the remainder when that is divided by 9973?",
        expected=math.comb(41, 9) % 9973,
    ),
    Task(
        "airport-then-trucks",
        earlier_questions=["How many trips belong to the Airport depot?"],
        question="How many of those were made by truck?",
        expected=sum(t["depot"] == "Airport" and t["vehicle"] == "truck" for t in TRIPS),
        inputs={"trips": TRIPS_CSV},
    ),
    Task(
        "salary-then-manager",
        earlier_questions=["What is the salary of employee E51?"],
        question="How much more does that employee's manager earn?",
        expected=SALARIES[MANAGERS["E51"]] - SALARIES["E51"],
        tools=toolkits.staff,
    ),
]

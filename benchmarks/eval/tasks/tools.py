"""Questions that only tools can answer: chains of calls, typed results, and searches."""

from benchmarks.eval.task import Task
from benchmarks.eval.tasks import toolkits
from benchmarks.eval.tasks.data import BOOKS, largest
from benchmarks.eval.tasks.toolkits import (
    MANAGERS,
    OFFICES,
    PRICES,
    RAINFALL,
    SALARIES,
    STOCK,
    find_orders,
    list_books,
    statistic,
)


def _number_before(words, article):
    return int(toolkits.ARTICLES[article].partition(words)[0].split()[-1])


TUNING = [
    Task(
        "stock-of-two",
        "How many units of the kettle and the blender are in stock, together?",
        STOCK["kettle"] + STOCK["blender"],
        tools=toolkits.shop,
    ),
    Task(
        "stock-value",
        "What is the whole stock worth, over all products? Round to 2 decimals.",
        round(sum(STOCK[product] * PRICES[product] for product in STOCK), 2),
        tools=toolkits.shop,
    ),
    Task(
        "second-manager",
        "What is the salary of the manager of the manager of employee E17?",
        SALARIES[MANAGERS[MANAGERS["E17"]]],
        tools=toolkits.staff,
    ),
    Task(
        "returned-units",
        "How many units were in the returned orders of the west region?",
        sum(order["units"] for order in find_orders("west") if order["state"] == "returned"),
        tools=lambda: [find_orders],
    ),
    Task(
        "catalogue-pages",
        "How many pages do all the books in the catalogue have, together?",
        sum(book["pages"] for book in BOOKS[:24]),
        tools=lambda: [list_books],
    ),
    Task(
        "return-period",
        "According to the help articles, within how many days are returns allowed?",
        _number_before(" days", "kb-11"),
        tools=toolkits.help_desk,
    ),
    Task(
        "ferry-complaints",
        "How many complaints did the ferry get in 2021?",
        statistic("ferry", "complaints", 2021),
        tools=toolkits.statistics_office,
    ),
]

HELD_OUT = [
    Task(
        "basket",
        "What do 3 units of the grill and 7 units of the toaster cost, together? Round to 2 "
        "decimals.",
        round(3 * PRICES["grill"] + 7 * PRICES["toaster"], 2),
        tools=toolkits.shop,
    ),
    Task(
        "wettest-station",
        "Which station had the most rain in total last week?",
        largest({station: sum(days) for station, days in RAINFALL.items()}),
        tools=toolkits.weather,
    ),
    Task(
        "managers-office",
        "In which city does the manager of employee E23 work?",
        OFFICES[MANAGERS["E23"]],
        tools=toolkits.staff,
    ),
    Task(
        "shipped-revenue",
        "What is the revenue (units times unit price) of the shipped orders of the north region? "
        "Round to 2 decimals.",
        round(
            sum(
                order["units"] * order["unit_price"]
                for order in find_orders("north")
                if order["state"] == "shipped"
            ),
            2,
        ),
        tools=lambda: [find_orders],
    ),
    Task(
        "longest-book",
        "What is the isbn of the longest book in the whole catalogue?",
        largest({book["isbn"]: book["pages"] for book in BOOKS[:24]}),
        tools=lambda: [list_books],
    ),
    Task(
        "grill-warranty",
        "According to the help articles, how many months of warranty does a grill have?",
        _number_before(" months", "kb-24"),
        tools=toolkits.help_desk,
    ),
    Task(
        "museum-repairs",
        "How many repairs did the museum have in 2018 and 2019, together?",
        statistic("museum", "repairs", 2018) + statistic("museum", "repairs", 2019),
        tools=toolkits.statistics_office,
    ),
]

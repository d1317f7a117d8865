"""Tasks whose obvious first try fails, with an error that says enough to go on."""

from benchmarks.eval.task import Attachment, Task
from benchmarks.eval.tasks.data import ORDERS, READINGS, SCORES, TRIPS, as_csv

_BALANCES = {"ACC-0042": 18734, "ACC-0107": 5291}
_POPULATIONS = {"PT": 10639, "EE": 1374}
_RATE = 1.3172
_QUEUE = 2846


def get_balance(account: str) -> int:
    """The balance of an account.

    Args:
        account: The account.
    """
    if account not in _BALANCES:
        raise ValueError("An account is written as ACC- and four digits, such as ACC-0007.")
    return _BALANCES[account]


def get_population(country: str) -> int:
    """A country's population, in thousands.

    Args:
        country: The country.
    """
    if country not in _POPULATIONS:
        raise ValueError("Give the country's two-letter code in capitals, such as FR.")
    return _POPULATIONS[country]


def _exchange():
    failures = [ConnectionError("The rate service is busy. Try again.")]

    def get_rate() -> float:
        """How many dollars one pound buys."""
        if failures:
            raise failures.pop()
        return _RATE

    return [get_rate]


def _print_server():
    session = []

    def log_in() -> str:
        """Start a session."""
        session.append("open")
        return "ok"

    def count_jobs() -> int:
        """How many jobs wait in the print queue."""
        if not session:
            raise PermissionError("There is no session. Call log_in() first.")
        return _QUEUE

    return [count_jobs, log_in]


def _spoiled(rows, column, text):
    """Past the first lines, every 40th row has `text` in place of its number."""
    return [{**row, column: text} if at % 40 == 39 else row for at, row in enumerate(rows)]


def _sum_of_numbers(values):
    return sum(value for value in values if isinstance(value, int | float))


_SPOILED_ORDERS = _spoiled(ORDERS, "units", "unknown")
_SPOILED_TRIPS = _spoiled(TRIPS, "km", "broken")
_GAPPY_READINGS = [None if at % 50 == 49 else one for at, one in enumerate(READINGS)]
_MIXED_SCORES = [str(one) if at % 150 == 149 else one for at, one in enumerate(SCORES[:-1])]

TUNING = [
    Task(
        "busy-service",
        "How many dollars do 2,350 pounds buy? Round to 2 decimals.",
        round(2350 * _RATE, 2),
        tools=_exchange,
    ),
    Task(
        "account-format",
        "What is the balance of account 42?",
        _BALANCES["ACC-0042"],
        tools=lambda: [get_balance],
    ),
    Task(
        "unknown-units",
        "How many units were ordered in all?",
        _sum_of_numbers(order["units"] for order in _SPOILED_ORDERS),
        inputs={"orders": Attachment("orders.csv", as_csv(_SPOILED_ORDERS))},
    ),
    Task(
        "mixed-scores",
        "What is the sum of the scores?",
        sum(map(int, _MIXED_SCORES)),
        inputs={"scores": _MIXED_SCORES},
    ),
]

HELD_OUT = [
    Task("no-session", "How many jobs wait in the print queue?", _QUEUE, tools=_print_server),
    Task(
        "country-code",
        "What is the population of Portugal, in thousands?",
        _POPULATIONS["PT"],
        tools=lambda: [get_population],
    ),
    Task(
        "broken-odometer",
        "What distance was recorded in all? Round to 2 decimals.",
        round(_sum_of_numbers(trip["km"] for trip in _SPOILED_TRIPS), 2),
        inputs={"trips": Attachment("trips.csv", as_csv(_SPOILED_TRIPS, delimiter=";"))},
    ),
    Task(
        "missing-readings",
        "What is the sum of the readings? Round to 2 decimals.",
        round(_sum_of_numbers(_GAPPY_READINGS), 2),
        inputs={"readings": _GAPPY_READINGS},
    ),
]

"""The tools that tasks give. Each has a docstring that every agent can read."""

from typing_extensions import TypedDict

from benchmarks.eval.tasks.data import BOOKS, ORDERS

STOCK = {"kettle": 347, "toaster": 129, "blender": 862, "grill": 58, "mixer": 415}
PRICES = {"kettle": 24.9, "toaster": 31.45, "blender": 58.2, "grill": 112.75, "mixer": 76.3}
MANAGERS = {"E17": "E42", "E42": "E08", "E23": "E51", "E51": "E08", "E08": "E01"}
SALARIES = {"E17": 48200, "E42": 71350, "E23": 52900, "E51": 68775, "E08": 93410, "E01": 140250}
OFFICES = {"E17": "Leeds", "E42": "Porto", "E23": "Turin", "E51": "Ghent", "E08": "Tartu"}
RAINFALL = {
    "Bergen": [12.5, 30.1, 8.4, 22.0, 17.3, 0.0, 41.6],
    "Cork": [4.2, 9.9, 14.0, 3.1, 0.0, 27.8, 6.5],
    "Graz": [0.0, 1.2, 55.3, 38.9, 0.4, 44.0, 2.2],
}
ARTICLES = {
    "kb-11": "Returns: a customer may send goods back within 45 days of delivery.",
    "kb-24": "Warranty: a grill is covered for 38 months, and other goods for 14 months.",
    "kb-37": "Shipping: orders travel by rail, and parcels over 27 kg need a pallet.",
    "kb-52": "Loyalty: members earn 6 points for each order.",
}


class Order(TypedDict):
    order_id: int
    region: str
    state: str
    units: int
    unit_price: float


class Book(TypedDict):
    isbn: str
    genre: str
    pages: int


class BookPage(TypedDict):
    books: list[Book]
    next_page: int | None


def list_products() -> list[str]:
    """The names of all products."""
    return list(STOCK)


def get_stock(product: str) -> int:
    """How many units of a product are in stock.

    Args:
        product: A product's name, in the singular.
    """
    return _look_up(STOCK, product, "product")


def get_price(product: str) -> float:
    """The price of one unit of a product.

    Args:
        product: A product's name, in the singular.
    """
    return _look_up(PRICES, product, "product")


def get_manager(employee_id: str) -> str:
    """The id of an employee's manager.

    Args:
        employee_id: An employee's id.
    """
    return _look_up(MANAGERS, employee_id, "employee")


def get_salary(employee_id: str) -> int:
    """An employee's yearly salary.

    Args:
        employee_id: An employee's id.
    """
    return _look_up(SALARIES, employee_id, "employee")


def get_office(employee_id: str) -> str:
    """The city in which an employee works.

    Args:
        employee_id: An employee's id.
    """
    return _look_up(OFFICES, employee_id, "employee")


def list_stations() -> list[str]:
    """The names of all weather stations."""
    return list(RAINFALL)


def get_rainfall(station: str) -> list[float]:
    """Last week's rainfall at a station, in mm for each day.

    Args:
        station: A station's name.
    """
    return _look_up(RAINFALL, station, "station")


def find_orders(region: str) -> list[Order]:
    """The orders of a region. An order's state is "shipped", "returned" or "pending".

    Args:
        region: One of "north", "south", "east" and "west".
    """
    return [order for order in ORDERS[:48] if order["region"] == region]


def list_books(page: int) -> BookPage:
    """One page of the catalogue. On the last page, next_page is None.

    Args:
        page: The page's number. The first is 1.
    """
    books = [
        Book(isbn=book["isbn"], genre=book["genre"], pages=book["pages"])
        for book in BOOKS[:24][(page - 1) * 8 : page * 8]
    ]
    return {"books": books, "next_page": page + 1 if page < 3 else None}


def search_articles(keyword: str) -> list[str]:
    """The ids of the help articles that match a keyword.

    Args:
        keyword: What to look for.
    """
    words = [word for word in keyword.lower().split() if len(word) > 3]
    return [key for key, text in ARTICLES.items() if any(word in text.lower() for word in words)]


def read_article(article_id: str) -> str:
    """The text of a help article.

    Args:
        article_id: An id that search_articles gave.
    """
    return _look_up(ARTICLES, article_id, "article")


def shop():
    return [list_products, get_stock, get_price]


def staff():
    return [get_manager, get_salary, get_office]


def weather():
    return [list_stations, get_rainfall]


def help_desk():
    return [search_articles, read_article]


def statistic(subject, measure, year):
    return sum(map(ord, subject + measure)) * (year % 97) % 9973


def statistics_office():
    """Sixty tools: more than CodeAct lists in its prompt, so its model must search."""
    subjects = ["ferry", "tram", "library", "museum", "clinic", "school"]
    subjects += ["harbour", "theatre", "stadium", "market", "airport", "zoo"]
    measures = ["visitors", "staff", "complaints", "repairs", "budget"]
    return [_statistic_tool(subject, measure) for subject in subjects for measure in measures]


def _statistic_tool(subject, measure):
    def tool(year: int) -> int:
        return statistic(subject, measure, year)

    tool.__name__ = f"{subject}_{measure}"
    tool.__doc__ = (
        f"The city's official figure for {subject} {measure} in one calendar year.\n\n"
        "Args:\n    year: The year, with four digits."
    )
    return tool


def _look_up(table, key, noun):
    if key not in table:
        raise ValueError(f"There is no {noun} {key!r}.")
    return table[key]

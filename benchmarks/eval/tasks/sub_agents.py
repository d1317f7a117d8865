"""Questions about texts that code cannot judge. The texts and labels are model-written."""

from benchmarks.eval.task import SubAgent, Task

_IS_PLEASED = {
    "It boils in a minute and I could not be happier.": True,
    "The handle came off on the second day.": False,
    "Worth every cent.": True,
    "I wish I had kept my old one.": False,
    "It leaks all over the counter.": False,
    "My whole family has since bought the same one.": True,
    "Back in the box it goes.": False,
}
_LANGUAGES = {
    "Wo bleibt mein Paket?": "German",
    "Je voudrais annuler ma commande.": "French",
    "Die Rechnung ist leider falsch.": "German",
    "¿Cuándo llega mi pedido?": "Spanish",
    "Merci, tout est bien arrivé.": "French",
    "Bitte rufen Sie mich morgen an.": "German",
    "Können Sie mir helfen?": "German",
}
_IS_ABOUT_MONEY = {
    "You took the payment twice.": True,
    "The courier left it in the rain.": False,
    "Where is my refund?": True,
    "How do I descale it?": False,
    "The invoice shows the wrong total.": True,
    "My card was charged a fee that I never agreed to.": True,
    "Does it come in red?": False,
}
_GUESTS = {
    "A table for two, please.": 2,
    "We will be five on Friday.": 5,
    "Just me tonight.": 1,
    "Could you seat a dozen of us?": 12,
    "Three adults, at eight.": 3,
}

TUNING = [
    Task(
        "pleased-reviews",
        "How many of the reviews are by a pleased customer?",
        sum(_IS_PLEASED.values()),
        inputs={"reviews": list(_IS_PLEASED)},
        sub_agent=SubAgent("is_pleased", "review: str -> is_pleased: bool", "Judge one review."),
    ),
    Task(
        "german-messages",
        "How many of the messages are in German?",
        list(_LANGUAGES.values()).count("German"),
        inputs={"messages": list(_LANGUAGES)},
        sub_agent=SubAgent(
            "language_of",
            "message: str -> language: Literal['German', 'French', 'Spanish']",
            "Name the language of one message.",
        ),
    ),
]

HELD_OUT = [
    Task(
        "money-tickets",
        "How many of the tickets are about money?",
        sum(_IS_ABOUT_MONEY.values()),
        inputs={"tickets": list(_IS_ABOUT_MONEY)},
        sub_agent=SubAgent(
            "is_about_money", "ticket: str -> is_about_money: bool", "Judge one ticket."
        ),
    ),
    Task(
        "booked-seats",
        "How many seats do the bookings need in all?",
        sum(_GUESTS.values()),
        inputs={"bookings": list(_GUESTS)},
        sub_agent=SubAgent(
            "seats_for", "booking: str -> seats: int", "Say how many people one booking is for."
        ),
    ),
]

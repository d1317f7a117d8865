"""Questions that need a short program, and nothing else."""

import math
import statistics
from datetime import date, timedelta

from benchmarks.eval.task import Task
from benchmarks.eval.tasks.data import READINGS, SCORES


def _primes_below(limit):
    return [n for n in range(2, limit) if all(n % d for d in range(2, math.isqrt(n) + 1))]


def _collatz_steps(number):
    steps = 0
    while number != 1:
        number = 3 * number + 1 if number % 2 else number // 2
        steps += 1
    return steps


def _fibonacci(position):
    numbers = [1, 1]
    while len(numbers) < position:
        numbers.append(numbers[-1] + numbers[-2])
    return numbers[-1]


def _days(first, last):
    return [first + timedelta(days) for days in range((last - first).days + 1)]


TUNING = [
    Task("primes", "What is the sum of all primes below 700?", sum(_primes_below(700))),
    Task(
        "digit-sum",
        "What is the sum of the decimal digits of 7 to the power of 123?",
        sum(map(int, str(7**123))),
    ),
    Task(
        "interest",
        "A deposit of 8,400 earns 3.7% a year, compounded monthly. What is it worth after 11 "
        "years? Round to 2 decimals.",
        round(8400 * (1 + 0.037 / 12) ** 132, 2),
    ),
    Task(
        "days-between",
        "How many days after 1987-03-14 is 2031-10-02?",
        (date(2031, 10, 2) - date(1987, 3, 14)).days,
    ),
    Task(
        "above-mean",
        "How many of the readings are above their mean?",
        sum(reading > statistics.mean(READINGS) for reading in READINGS),
        inputs={"readings": READINGS},
    ),
]

HELD_OUT = [
    Task(
        "collatz",
        "Start at 871. Halve the number if it is even, otherwise triple it and add 1. How many "
        "such steps does it take to reach 1?",
        _collatz_steps(871),
    ),
    Task(
        "multiples",
        "What is the sum of the integers from 1 to 5000 that are divisible by 7 or by 11?",
        sum(n for n in range(1, 5001) if n % 7 == 0 or n % 11 == 0),
    ),
    Task(
        "fibonacci",
        "With F(1) = F(2) = 1, what is the Fibonacci number F(143) modulo 100003?",
        _fibonacci(143) % 100003,
    ),
    Task(
        "mondays",
        "How many Mondays are there from 2019-02-06 to 2027-08-19?",
        sum(day.weekday() == 0 for day in _days(date(2019, 2, 6), date(2027, 8, 19))),
    ),
    Task(
        "top-scores",
        "What is the mean of the 25 highest scores? Round to 2 decimals.",
        round(statistics.fmean(sorted(SCORES)[-25:]), 2),
        inputs={"scores": SCORES},
    ),
]

def points(amount: float, tier: str) -> int:
    return int(amount * {"basic": 1.3, "gold": 2.7}[tier]) + 11

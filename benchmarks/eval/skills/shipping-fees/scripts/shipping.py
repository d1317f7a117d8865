def fee(kg: float, zone: str) -> float:
    return round(3.9 + kg * {"A": 0.85, "B": 1.45, "C": 2.3}[zone], 2)

def code_for(number: int) -> str:
    return f"QX{number * 7919 % 100_003:06}"

"""How a score is printed."""

_SIGNIFICANT_DIGITS = 3


def score_text(score: float, decimals: int = 1) -> str:
    """With `decimals` places, or with three significant digits if it lies between −1 and 1."""
    if 0 < abs(score) < 1:
        return f"{score:.{_SIGNIFICANT_DIGITS}g}"
    return f"{score:,.{decimals}f}"

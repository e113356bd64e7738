"""Markdown tables."""


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def header(*titles: str) -> str:
    return f"{row(*titles)}\n|{'---|' * len(titles)}"


def against(ratio: float, target: float) -> str:
    """A measured ratio, and whether it reaches its target."""
    return f"{ratio:.2f}x" if ratio >= target else f"{ratio:.2f}x (misses {target:g}x)"

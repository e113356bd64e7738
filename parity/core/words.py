"""Small pieces of the sentences in reports."""

from collections.abc import Sequence

WIDENED = "That is judged in float32; for the float64 check, the cast was made one to float64."


def printable(text: str) -> str:
    """`text` on one line, with whatever a terminal would act on spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def place(path: str) -> str:
    """The module at `path`, as a report names it."""
    return path or "the top module"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def dotted(path: tuple[object, ...]) -> str:
    return ".".join(map(str, path))


def some(names: Sequence[str], most: int = 4) -> str:
    """The first few of `names`, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")

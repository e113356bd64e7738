"""What a transplant reports when it cannot be made."""

from collections.abc import Iterable
from dataclasses import dataclass

from chronax.transplant.names import Table

_SHOWN = 12  # The text of an error lists this many problems.


@dataclass(frozen=True)
class Problem:
    """One reason. `path` is that of the reference's module, or where the reference would have it."""

    path: str
    message: str


class TransplantError(ValueError):
    """A transplant that cannot be made.

    Attributes:
        problems: Every reason. The text lists only the first few.
        rename: A table to try, which includes the one given. Empty if names are not the trouble.
        alternatives: Other tables that give every weight a place, likeliest first.
        unmatched: Whether both tensors and variables are left over, which means that the names do not correspond.
        unused: The source keys that have no place.
    """

    def __init__(
        self,
        problems: Iterable[Problem],
        rename: Table | None = None,
        *,
        alternatives: Iterable[Table] = (),
        unmatched: bool = False,
        unused: Iterable[str] = (),
    ) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        self.rename = dict(rename or {})
        self.alternatives = [dict(table) for table in alternatives]
        self.unmatched, self.unused = unmatched, tuple(unused)
        super().__init__(self.problems, self.rename)

    def __str__(self) -> str:
        count, lines = len(self.problems), []
        if self.rename:
            lines.append(
                "Names differ. Going by shapes, names and order, these may be the same. Check them, then pass:"
            )
            lines.append(f"  rename={self.rename!r}")
        lines.append(
            f"The weights of the reference and the port do not correspond ({count} problem{'s' * (count != 1)}):"
        )
        lines += [f"  - {problem.message}" for problem in self.problems[:_SHOWN]]
        if count > _SHOWN:
            lines.append(f"  ... and {count - _SHOWN} more, in the error's `problems`.")
        return "\n".join(lines)

"""What a transplant reports when it cannot be made."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One reason. `path` is that of the reference's module, or where the reference would have it."""

    path: str
    message: str


class TransplantError(ValueError):
    """All the `problems` of a transplant, and a `rename` table to try, empty if names are not the trouble."""

    def __init__(self, problems: Iterable[Problem], rename: Mapping[str, str] | None = None) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        self.rename = dict(rename or {})
        super().__init__(self.problems, self.rename)

    def __str__(self) -> str:
        count = len(self.problems)
        lines = [f"The weights of the reference and the port do not correspond ({count} problem{'s' * (count != 1)}):"]
        lines += [f"  - {problem.message}" for problem in self.problems]
        if self.rename:
            lines.append("Going by shapes, names and order, these may be the same. Check them, then pass:")
            lines.append(f"  rename={self.rename!r}")
        return "\n".join(lines)

"""Rules: for each NNX module type, which reference tensor fills which variable, and in what layout."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from chronax.transplant import nodes
from chronax.transplant.formulas import Formula, Layout, Rearranged, Shape, whole
from chronax.transplant.names import join
from chronax.transplant.places import Place
from chronax.transplant.source import Source

Rule = Callable[["Site"], None]

_RULES: dict[type, Rule] = {}
_LIBRARIES = {"builtins", "chronax", "equinox", "flax"}


def register(*module_types: type) -> Callable[[Rule], Rule]:
    """Makes the decorated function the rule for `module_types` and their subclasses.

    ```python
    @register(MyDense)
    def my_dense(site):
        site.take("w", "weight", lambda weight: weight.T)
    ```

    Variables that the rule leaves alone are filled from tensors of the same name, and submodules by their own rules.
    """

    def add(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(module_types, rule))
        return rule

    return add


def rule_for(module: Any) -> Rule | None:
    """The rule of the nearest class of `module` that has one."""
    return next((_RULES[kind] for kind in type(nodes.original(module)).__mro__ if kind in _RULES), None)


def rule_advice(module: Any) -> str:
    """For a message about a variable of `module`: how to give it a rule, if it is a user's own and has none."""
    kind = type(nodes.original(module))
    if rule_for(module) or kind.__module__.partition(".")[0] in _LIBRARIES:
        return ""
    return f" If {kind.__name__} holds its weights in its own way, give it a rule with chronax.transplant.register."


class Ledger(Protocol):
    """Where a rule looks up the reference's tensors, and records what it does with each variable."""

    source: Source
    claimed: set[str]
    notes: dict[str, dict[str, None]]

    def tensor(self, place: Place, names: Sequence[str]) -> Formula | None: ...

    def is_settled(self, place: Place) -> bool: ...

    def fill(self, place: Place, formula: Formula) -> None: ...

    def miss(self, place: Place, owner: Place, name: str) -> None: ...

    def refuse(self, place: Place, owner: Place, formula: Formula, reason: str) -> None: ...


class Site:
    """A port's `module` and its counterpart in the reference, whose class names are `types` (none if unknown).

    Variables are named relative to the module, as "kernel" or "dense.kernel". Naming one that it lacks, or that
    the rule of an enclosing module has dealt with, does nothing.
    """

    def __init__(self, matching: Ledger, place: Place) -> None:
        self.module: Any = nodes.original(place.node)
        self.types = matching.source.type_of(place.scope)
        self.matching, self.place = matching, place

    def take(self, variable: str, name: str, layout: Layout = whole, *, reshape: bool = False) -> None:
        """Fills `variable` with `layout` of the reference's tensor `name`, or else of the one renamed to `variable`.

        The layout returns a view: it transposes, flips, slices or splits axes. With `reshape`, that view is then
        reshaped to the variable's shape.
        """
        self.fill(variable, self.tensor(name, variable), name, layout, reshape=reshape)

    def tensor(self, *names: str) -> Formula | None:
        """The first of the reference's tensors `names` that exists here. One that `rename` sends to any comes first."""
        return self.matching.tensor(self.place, names)

    def shape(self, variable: str) -> Shape | None:
        """The shape of `variable`, without the axes along which layers are stacked."""
        place = self._find(variable)
        return place.shape if place else None

    def fill(
        self, variable: str, formula: Formula | None, name: str, layout: Layout = whole, *, reshape: bool = False
    ) -> None:
        """Fills `variable` with `layout` of `formula`. If that is None, the reference's tensor `name` is missing."""
        if (place := self._find(variable)) is None or self.matching.is_settled(place):
            return
        if formula is None:
            return self.matching.miss(place, self.place, name)
        try:
            moved = (
                Rearranged(formula, layout, place.shape if reshape else None)
                if reshape or layout is not whole
                else formula
            )
        except (ValueError, IndexError):
            moved = None
        if moved is not None and moved.shape == place.shape:
            return self.matching.fill(place, moved)
        becomes = f", which becomes {moved.shape}" if moved and moved.shape != formula.shape else ""
        reason = f"has shape {formula.shape}{becomes}, but the port's {place.name} has {place.shape}."
        self.refuse(variable, formula, reason + rule_advice(self.place.node))

    def refuse(self, variable: str, formula: Formula, reason: str) -> None:
        """Reports that `formula` cannot fill `variable`. The `reason` follows the tensor's name in a sentence."""
        if (place := self._find(variable)) and not self.matching.is_settled(place):
            self.matching.refuse(place, self.place, formula, reason)

    def note(self, text: str) -> None:
        """Adds to the plan's notes."""
        self.matching.notes.setdefault(text, {})[self.place.name or "the port"] = None

    def _find(self, variable: str) -> Place | None:
        place = self.place
        for name in variable.split("."):
            if name not in place.children:
                return None
            place = place.child(name, (join(place.scope, name),))
        return place if nodes.is_variable(place.node) or nodes.is_array(place.node) else None

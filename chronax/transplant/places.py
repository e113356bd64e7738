"""A position in the port, with the reference paths that correspond to it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from chronax.transplant import nodes
from chronax.transplant.formulas import Formula, Shape
from chronax.transplant.names import join


@dataclass(frozen=True)
class Place:
    """`node` of the port, reached from `parent` by `key`."""

    node: Any
    scopes: tuple[str, ...]  # Reference paths under which to look for this node's contents, best first.
    spellings: tuple[str, ...] = ("",)  # Port paths by which `rename` may name it; the literal one first.
    parent: "Place | None" = None
    key: Any = None
    stack: tuple[tuple[str, int], ...] = ()  # For each stacked axis, the reference's list and the index in it.
    vacated: bool = False  # `rename` sends the reference's namesake elsewhere, so nothing may be read from `scopes`.
    given: Mapping[str, Formula] | None = (
        None  # The tensors of a split or fused layer, which replace those of `scopes`.
    )

    @property
    def scope(self) -> str:
        """The reference's counterpart, which may not exist."""
        return self.scopes[0]

    @property
    def path(self) -> nodes.Path:
        """The keys that lead here."""
        return (*self.parent.path, self.key) if self.parent else ()

    @property
    def name(self) -> str:
        """The dotted path, for messages."""
        return join(*self.path)

    @property
    def shape(self) -> Shape:
        """The shape of the variable here, for one layer of a stack."""
        return tuple(nodes.array_of(self.node).shape[len(self.stack) :])

    @cached_property
    def children(self) -> dict[str, tuple[Any, Any]]:
        """Name -> key and node, without references back to an enclosing module."""
        above, place = {id(self.node)}, self.parent
        while place:
            above.add(id(place.node))
            place = place.parent
        return {str(key): (key, node) for key, node in nodes.children(self.node).items() if id(node) not in above}

    def spell(self, name: str) -> tuple[str, ...]:
        """The spellings of the child `name`. The `layers` of an `nnx.Sequential` may be left out."""
        literal = tuple(join(spelling, name) for spelling in self.spellings)
        if nodes.is_sequential(self.node) and name == "layers":
            return literal[0], self.spellings[-1]
        return literal

    def child(self, name: str, scopes: tuple[str, ...]) -> "Place":
        """The place of the child `name`."""
        key, node = self.children[name]
        return Place(node, scopes, self.spell(name), self, key, self.stack, self.vacated)

    def variables(self) -> Iterator["Place"]:
        """The places of the variables at or below this one."""
        if nodes.is_variable(self.node):
            yield self
        for name in self.children:
            yield from self.child(name, self.scopes).variables()

    def layer(self, index: int) -> "Place":
        """This module as layer `index` of a stack."""
        stack = (*self.stack, (self.scope, index))
        spellings = tuple(join(spelling, index) for spelling in self.spellings)
        return replace(self, scopes=(join(self.scope, index),), spellings=spellings, stack=stack)

"""What found no partner on either side."""

from collections.abc import Callable, Iterator, Mapping

from chronax.transplant.matching import Matching
from chronax.transplant.names import join, split
from chronax.transplant.problems import Problem


def leftovers(matching: Matching) -> Iterator[Problem]:
    """Variables that nothing fills, and tensors that fill nothing."""
    for slot, (variable, owner, name) in matching.missing.items():
        if slot not in matching.fills and slot not in matching.refused:
            yield Problem(owner.scope, f"The port's {variable.name} is not filled: no {join(owner.scope, name)}.")
    for key in matching.source.arrays:
        used = matching.source.canonical[key] in matching.claimed or key in matching.skipped
        if not used and split(key)[1] != "num_batches_tracked":
            yield Problem(split(key)[0], f"The reference's {key} has no place in the port.")


def propose(matching: Matching, table: Mapping[str, str], match: Callable[..., Matching]) -> dict[str, str]:
    return {}

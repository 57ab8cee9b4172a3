"""Ranks compare their calls before any data moves, since MPI hangs or corrupts on a mismatch.

Every collective starts with the same small message, so even two different ones meet in it.
"""

from hashlib import blake2b

import numpy as np

from mgbcore.distributed.communicators import Comm, mpi

_DIGEST_BYTES = 16
_MOST_LISTED = 8


def agree(comm: Comm, name: str, call: str, *, is_valid: bool = True) -> None:
    """Raises ValueError on every rank, unless all describe the same valid call.

    For an invalid call, `call` says what is wrong with it.
    """
    digest = np.frombuffer(blake2b(call.encode(), digest_size=_DIGEST_BYTES).digest(), np.uint8)
    # A bit ends up set in both rows if some rank has it set and another has it clear. An
    # invalid call fills the second row, so that it fails even if all ranks make it.
    bits = np.array([digest, ~digest if is_valid else np.full_like(digest, 255)])
    comm.Allreduce(mpi().IN_PLACE, bits, mpi().BOR)
    if (bits[0] & bits[1]).any():
        raise ValueError(_account(name, comm.allgather(call)))


def _account(name: str, calls: list[str]) -> str:
    ranks_by_call: dict[str, list[str]] = {}
    for rank, call in enumerate(calls):
        ranks_by_call.setdefault(call, []).append(str(rank))
    if len(ranks_by_call) == 1:
        return calls[0]
    lines = [
        f"  rank{'s' * (len(ranks) > 1)} {', '.join(_shortened(ranks))}: {call}"
        for call, ranks in ranks_by_call.items()
    ]
    rule = "all ranks must make the same valid call, with one shape and one dtype"
    return "\n".join([f"{name}: {rule}; got", *_shortened(lines)])


def _shortened(items: list[str]) -> list[str]:
    rest = len(items) - _MOST_LISTED
    return items if rest <= 0 else [*items[:_MOST_LISTED], f"and {rest} more"]

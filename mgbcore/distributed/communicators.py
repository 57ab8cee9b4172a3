"""MPI's communicators, in a form that an operator can hold. Only this module imports mpi4py."""

from functools import cache
from importlib import import_module
from typing import Any, NoReturn, TypeAlias

Comm: TypeAlias = Any  # an `mpi4py.MPI.Intracomm`


@cache
def mpi() -> Any:
    """The module `mpi4py.MPI`. Importing it starts MPI."""
    try:
        return import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # the second is for a missing MPI library
        raise ImportError(
            "mg.distributed needs mpi4py and an MPI library. Run `pip install "
            "'mgbcore[distributed]'`, and also `pip install mpich` if this machine has no MPI"
        ) from error


class Subgroup:
    """Stands for one communicator other than the world, until that is freed.

    MPI reuses the handles of freed communicators, so a handle could not be a key of cached plans.
    """

    def __init__(self, comm: Comm) -> None:
        self.comm: Comm | None = mpi().Intracomm(comm)

    def __repr__(self) -> str:
        return "<a communicator other than MPI.COMM_WORLD, which exists only in this run>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a program cannot be pickled if it holds {self!r}")


def subgroup_of(name: str, comm: Comm | None) -> Subgroup | None:
    """The one `Subgroup` of a user's communicator, or None for the world."""
    if comm is None:
        return None
    if not isinstance(comm, mpi().Intracomm):
        raise TypeError(f"{name}: comm must be an mpi4py.MPI.Intracomm, got {comm!r}")
    if not comm:
        raise ValueError(f"{name}: comm must have this rank as a member, got MPI.COMM_NULL")
    if comm == mpi().COMM_WORLD:
        return None
    subgroup: Subgroup | None = comm.Get_attr(_attribute_key())
    if subgroup is None:
        comm.Set_attr(_attribute_key(), subgroup := Subgroup(comm))
    return subgroup


def comm_of(name: str, subgroup: Subgroup | None) -> Comm:
    if subgroup is None:
        return mpi().COMM_WORLD
    if subgroup.comm is None:
        raise ValueError(f"{name}: the communicator that it was traced with has been freed")
    return subgroup.comm


@cache
def _attribute_key() -> int:
    def on_free(comm: Comm, key: int, subgroup: Subgroup) -> None:
        subgroup.comm = None

    key: int = mpi().Comm.Create_keyval(delete_fn=on_free)
    return key

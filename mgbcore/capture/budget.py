"""Keeps count of a call's memory under a limit, from one program to the next."""

from weakref import WeakKeyDictionary

from mgbcore._errors import calling_site
from mgbcore._ext.core.tensor import Tensor
from mgbcore.runtime.limits import Need, Room, refusal


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._carried: WeakKeyDictionary[object, int] = WeakKeyDictionary()

    def room_for(self, new_values: int) -> Room:
        """The room for a program whose first so many results outlive it, and are not the call's."""
        return Room(self.limit, sum(self._carried.values()), tuple(range(new_values)))

    def make_room_for_copy(self, nbytes: int) -> None:
        """A gradient copies the arrays that it will read, before other code may write to them."""
        room = self.room_for(0)
        if room.taken + nbytes > self.limit:
            why = "a gradient needs a copy of an array that this line might change"
            raise refusal(room, room.taken + nbytes, Need(nbytes, why, calling_site()))

    def carry(self, values: list[Tensor]) -> None:
        """Each counts for as long as anything refers to its memory."""
        self._carried.update((value._storage, value.nbytes) for value in values)

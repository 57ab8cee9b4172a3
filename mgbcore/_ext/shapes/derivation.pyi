from typing import final

from typing_extensions import disjoint_base

from mgbcore._ext.core.symbols import Deriver, Symbol

@disjoint_base
class Noted(Symbol):
    __array_ufunc__: None

@final
class Derivation(Deriver): ...

def smaller(one: int, other: int) -> int: ...
def larger(one: int, other: int) -> int: ...

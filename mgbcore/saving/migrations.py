"""Rewrites the nodes of older files that name operators which have since changed."""

from typing import Any

_Entry = dict[str, Any]


def migrated(entries: list[_Entry], input_count: int) -> list[_Entry]:
    """The nodes of a document in today's terms, each under the number that it had.

    An SVD was once one node that packed the three factors, then views that took a factor out, and
    then a node that gave the factor its gradient. That last one becomes a result of today's `Svd`.
    """
    packed: set[int] = set()
    nodes = []
    for number, entry in enumerate(entries, input_count):
        name, fields = _operator_in(entry.get("apply"))
        held, settings = _operator_in(fields.get("operator"))
        if (name, held) == ("with_gradient_of", "svd_factor"):
            entry = {**entry, "apply": _svd_factor(**settings), "inputs": entry["inputs"][1:2]}
        elif name == "svd" or not packed.isdisjoint(entry.get("inputs", ())):
            packed.add(number)
            entry = _unused(entry["inputs"][0])
        nodes.append(entry)
    return nodes


def _operator_in(encoded: Any) -> tuple[str, dict[str, Any]]:
    match encoded:
        case {"operator": [str(name), dict(fields)]}:
            return name, fields
    return "", {}


def _svd_factor(form: str, factor: str, is_complete: bool) -> Any:
    form = "reduced" if form == "full" and not is_complete else form
    svd = {"operator": ["svd", {"form": form}]}
    number = 0 if form == "values" else ("U", "S", "Vh").index(factor)
    return {"operator": ["result_of", {"operator": svd, "number": number}]}


def _unused(earlier: int) -> _Entry:
    """A node that only keeps the numbers of the later ones as they are."""
    apply = {"operator": ["shape_of", {"axis": None}]}
    return {"apply": apply, "inputs": [earlier], "shape": [None], "dtype": "int64"}

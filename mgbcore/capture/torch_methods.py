"""Refuses the method calls that are valid in both PyTorch and NumPy, with different meanings."""

from typing import Any

_NUMPYS_OWN_KEYWORDS = {"ddof", "dtype", "out", "where", "initial", "kind", "order", "mean"}


def refuse_if_ambiguous(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Raises TypeError for such a call. `args` starts with the array itself."""
    x, *given = args
    if not _NUMPYS_OWN_KEYWORDS.isdisjoint(kwargs):
        return
    are_integers = bool(given) and all(type(value) is int for value in given)
    if name == "transpose" and are_integers and len(given) == 2:
        if x.ndim == 2 and [axis % 2 for axis in given] == [1, 0]:
            return
        spelling = "np.swapaxes(x, a, b) or np.transpose(x, axes)"
    elif name in ("std", "var"):
        spelling = f"np.{name}(x, ddof=1) or np.{name}(x)"
    elif name in ("max", "min") and (are_integers or type(kwargs.get("axis")) is int):
        spelling = f"np.{name}(x, axis) and np.arg{name}(x, axis)"
    elif name == "repeat" and given and not kwargs:
        spelling = "np.tile(x, counts) or np.repeat(x, count)"
    elif name == "sort":
        spelling = "np.sort(x) and np.argsort(x)"
    elif name == "nonzero":
        spelling = "np.argwhere(x) or np.nonzero(x)"
    else:
        return
    raise TypeError(
        f"x.{name}(...) means one thing in PyTorch and another in NumPy, and a PyTorch argument "
        f"acts as a NumPy array inside a compiled function. Write {spelling}"
    )

"""The MkDocs hook that fills docs/reference.md from the imported package.

It inspects live objects, since the source does not show the Cython classes' docstrings, the
elementwise functions that factories make, or the methods that Tensor is given at import.
"""

import enum
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import mgbcore as mg

PAGE = Path(__file__).with_name("reference.md")
# <!-- functions mgbcore.nn -->, or <!-- members mgbcore.capture.custom_vjp.CustomVjp as f -->
DIRECTIVE = re.compile(r"^<!-- (\w+) ([\w.]+)(?: as (\S+))? -->$", re.MULTILINE)
# The rest of Operator is for built-in operators.
OVERRIDES = ("name", "inputs", "needs", "expand", "infer", "compute", "gradient", "group_sizes")


def public_name(path: str) -> str:
    return re.sub("^mgbcore", "mg", path)


def exports(path: str) -> Iterator[tuple[str, Any]]:
    module = resolve_name(path)
    for name in sorted(module.__all__):
        yield f"{public_name(path)}.{name}", getattr(module, name)


def parameters(function: Callable[..., Any], *, is_method: bool = False) -> str:
    """Without annotations, which name private modules."""
    listed = list(inspect.signature(function).parameters.values())[is_method:]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in listed]))


def docstring(value: Any) -> str:
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if text.startswith("Alias for field") else text


def entry(level: int, name: str, signature: str, text: str) -> str:
    code = f"```py\n{name}{signature}\n```\n\n" if signature else ""
    return f"{'#' * level} `{name}` {{#{name}}}\n\n{code}{text}\n\n"


def functions(path: str) -> str:
    return "".join(
        entry(3, name, parameters(value), docstring(value))
        for name, value in exports(path)
        if inspect.isroutine(value)
    )


def constants(path: str) -> str:
    names = [name for name, value in exports(path) if not callable(value)]
    return ", ".join(f"`{name}`{{#{name}}}" for name in names) + "\n"


def classes(path: str) -> str:
    return "".join(_class(name, value) for name, value in exports(path) if inspect.isclass(value))


def _class(name: str, kind: type) -> str:
    signature, text = "", docstring(kind)
    if written := re.match(rf"{kind.__name__}(\(.*\))\s*", text):  # by Cython or namedtuple
        signature, text = written[1], text[written.end() :]
    elif kind in (mg.Device, mg.Spec, mg.TensorShape):  # users do not construct the others
        signature = parameters(kind)
    return entry(3, name, signature, text) + _members(kind, kind.__name__)


def members(path: str, prefix: str) -> str:
    """Of a class that has no public name."""
    return _members(resolve_name(path), prefix)


def _member_names(kind: type) -> list[str]:
    if kind is mg.Operator:
        return list(OVERRIDES)
    if issubclass(kind, enum.Enum):
        return list(kind.__members__)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("mgbcore")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return sorted(name for name in names if not name.startswith("_"))


def _members(kind: type, prefix: str) -> str:
    bare, entries = [], []
    for name in _member_names(kind):
        value, full = getattr(kind, name, None), f"{prefix}.{name}"
        if callable(value):
            entries.append(entry(4, full, parameters(value, is_method=True), docstring(value)))
        elif inspect.isdatadescriptor(value) and docstring(value):
            entries.append(entry(4, full, "", docstring(value)))
        else:
            bare.append(f"`{name}`{{#{full}}}")
    return (f"Attributes: {', '.join(bare)}.\n\n" if bare else "") + "".join(entries)


WRITERS = {writer.__name__: writer for writer in (functions, constants, classes, members)}


def filled(markdown: str) -> str:
    return DIRECTIVE.sub(lambda m: WRITERS[m[1]](*filter(None, m.groups()[1:])), markdown)


def on_page_markdown(markdown: str, *, page: Any, **_: Any) -> str:
    return filled(markdown) if page.file.src_uri == PAGE.name else markdown

"""Keeps the names in pickles valid when private modules move.

A pickle names each class and function by its module. `publish` makes that module the public one.
Pickles of format version 1 name private modules instead, and `open_version_1` leads those to where
their contents are now.
"""

import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# The modules of version 1 that are gone or have lost a public name, by the namespace that has it.
_OLD_MODULES = {
    "mgbcore": """_ext.layout _ext.pool _ext.tensor device device.backends device.device
        device.threads graph.schedule ops.arithmetic ops.axes ops.counting ops.factors ops.gather
        ops.joining ops.logic ops.mesh ops.operator ops.padding ops.param_pack ops.parts
        ops.rearranging ops.relayout ops.scans ops.selection ops.spec ops.statistics
        ops.transcendental runtime.compile runtime.encoding runtime.gradients runtime.saving""",
    "mgbcore.vision": "vision.regions",
}
_NOW_PACKAGES = ("ops.indexing", "ops.reductions", "ops.views")
_OTHER_NAMES = {
    "At": ("mgbcore.ops.indexing.subscripts", "At"),
    "CacheInfo": ("mgbcore.capture.compile", "CacheInfo"),
    "CustomVjp": ("mgbcore.capture.custom_vjp", "CustomVjp"),
    "DepType": ("mgbcore.graph", "DepType"),
    "Role": ("mgbcore.schedule.schedule", "Role"),
    "_record": ("mgbcore.saving.encoding", "_record"),
    "common_shape": ("mgbcore", "broadcast_shapes"),
    "restore_function": ("mgbcore._pickled_names", "_restore_function"),
}


def publish(module: str, names: Iterable[str]) -> None:
    """Makes a module the home of the classes and functions that it has under these names."""
    namespace = vars(sys.modules[module])
    for name in names:
        value = namespace.get(name)
        is_ours = str(getattr(value, "__module__", "")).startswith("mgbcore.")
        if is_ours and getattr(value, "__qualname__", None) == name:
            with suppress(TypeError):  # an extension type's module is fixed
                value.__module__ = module


def _restore_function(function: object, token: bytes) -> object:
    return sys.modules["mgbcore"].compile(function)


def _moved(namespace: str, name: str) -> object:
    module, name = _OTHER_NAMES.get(name, (namespace, name))
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module(module), name)


class _OldModules:
    """An importer of empty modules that look each name up elsewhere. Python asks it last."""

    def find_spec(self, name: str, *unused: object) -> ModuleSpec | None:
        for namespace, modules in _OLD_MODULES.items():
            if name.startswith("mgbcore.") and name.removeprefix("mgbcore.") in modules.split():
                return ModuleSpec(name, self, loader_state=namespace, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = partial(_moved, spec.loader_state)
        return module

    def exec_module(self, module: ModuleType) -> None:
        pass


def open_version_1() -> None:
    sys.meta_path.append(_OldModules())
    for package in _NOW_PACKAGES:
        vars(import_module(f"mgbcore.{package}"))["__getattr__"] = partial(_moved, "mgbcore")

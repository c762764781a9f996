"""What a kernel's machine code is made from: the package's source files and constants it uses."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.typing.templates import builtin_registry
from numba.extending import is_jitted

_CONSTANT_TYPES = (int, float, complex, str, bytes, np.generic, np.dtype)


@dataclass
class Dependencies:
    package: str
    paths: set[str] = field(default_factory=set)
    constants: list[str] = field(default_factory=list)  # numba freezes them into the code
    _visited: set[FunctionType] = field(default_factory=set)

    def add_function(self, function: FunctionType) -> None:
        """Add a function's file, and all that its globals, closure and overloads refer to."""
        if function in self._visited or not self._is_in_package(function.__module__):
            return
        self._visited.add(function)
        self.paths.add(function.__code__.co_filename)
        names = list(_list_names(function.__code__))
        for value in (
            *(function.__globals__.get(name) for name in names),
            *(cell.cell_contents for cell in function.__closure__ or ()),
            function.__defaults__,
        ):
            self._add_value(value, names)

    def _add_value(self, value: Any, names: list[str]) -> None:
        if is_jitted(value):
            self.add_function(value.py_func)
        elif isinstance(value, FunctionType):
            for function in (value, *_find_overloads(value)):
                self.add_function(function)
        elif isinstance(value, ModuleType):
            if self._is_in_package(value.__name__):
                attributes = (vars(value).get(name) for name in names)
                self._add_value(
                    tuple(a for a in attributes if not isinstance(a, ModuleType)), names
                )
        elif isinstance(value, tuple):
            self.constants.append(f"tuple of {len(value)}")
            for element in value:
                self._add_value(element, names)
        elif isinstance(value, np.ndarray):
            self.constants.append(f"{value.dtype} {value.shape} {value.tobytes().hex()}")
        elif isinstance(value, _CONSTANT_TYPES):
            self.constants.append(repr(value))
        elif isinstance(value, type):
            self.constants.append(repr(getattr(value, "_fields", value.__name__)))
        elif isinstance(definition := getattr(value, "__wrapped__", None), FunctionType):
            self.add_function(definition)  # an intrinsic

    def _is_in_package(self, module_name: str | None) -> bool:
        return (module_name or "").partition(".")[0] == self.package


def find_dependencies(kernel: FunctionType) -> Dependencies:
    dependencies = Dependencies(kernel.__module__.partition(".")[0])
    dependencies.add_function(kernel)
    return dependencies


def _list_names(code: CodeType) -> Iterator[str]:
    """Yield the names of the globals and attributes that code, or code nested in it, uses."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def _find_overloads(stub: FunctionType) -> Iterator[FunctionType]:
    """Yield the functions that `numba.extending.overload` registered to implement `stub`."""
    for registered, function_type in builtin_registry.globals:
        if registered is stub:
            templates = (vars(template) for template in function_type.templates)
            yield from (t["_overload_func"].__func__ for t in templates if "_overload_func" in t)

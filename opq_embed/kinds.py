"""Holds the arguments of the public API to their annotations, so that a wrong kind is an InputError."""

import functools
import inspect
import os
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

import numpy as np

from opq_embed.errors import InputError

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
# What stands for each plain type, numpy's scalars included, and what a message calls it.
_PLAIN: dict[Any, tuple[Any, str]] = {
    bool: ((Integral, np.bool_, types.NoneType), "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
    os.PathLike: (os.PathLike, "a path"),
    types.NoneType: (types.NoneType, "None"),
}


def checks_kinds(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """An `Iterable` may also be one item or None, and reaches the function as a tuple."""
    signature = inspect.signature(function)

    @functools.cache
    def hint(name: str) -> Any:
        annotation = function.__annotations__.get(name, Any)
        # ArrayLike is a union of protocols, and arrays have checks of their own.
        if "ArrayLike" in str(annotation):
            return Any
        holder = types.SimpleNamespace(__annotations__={name: annotation})
        return typing.get_type_hints(holder, function.__globals__)[name]

    @functools.wraps(function)
    def checked(*positional: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        bound = signature.bind(*positional, **keywords)
        for name, value in bound.arguments.items():
            if typing.get_origin(hint(name)) is Iterable:
                bound.arguments[name] = value = _items(value)
            if wrong := next(_misfits(value, hint(name)), None):
                raise InputError(f"{function.__name__}: {name} takes {_wording(hint(name))}, not {wrong}")
        return function(*bound.args, **bound.kwargs)

    return checked


def _items(value: Any) -> tuple[Any, ...]:
    if isinstance(value, str | bytes | Mapping) or not np.iterable(value):
        return () if value is None else (value,)
    return tuple(value)


def _misfits(value: Any, hint: Any) -> Iterator[str]:
    """The name of each part of `value` that is not of its kind."""
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is Any:
        return
    if kind in (types.UnionType, typing.Union):
        found = [next(_misfits(value, part), None) for part in parts]
        if all(found):
            yield max(map(str, found), key=len)  # of the choice that came closest
    elif not isinstance(value, _PLAIN.get(kind, (kind,))[0]):
        yield type(value).__name__
    elif kind is Mapping:
        for key, item in value.items():
            yield from (f"one with a key of type {wrong}" for wrong in _misfits(key, parts[0]))
            yield from (f"one with a value of type {wrong}" for wrong in _misfits(item, parts[1]))
    elif kind in (Iterable, tuple):
        for item in value:
            yield from _misfits(item, parts[0])
    elif kind in (str, os.PathLike) and "\0" in str(value):
        yield "text with a null character"


def _wording(hint: Any) -> str:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (types.UnionType, typing.Union):
        return " or ".join(_wording(part) for part in parts if part is not types.NoneType)
    if kind is Mapping:
        return "a dict by name" if parts[1] is Any else f"a dict with {_wording(parts[1])} for each name"
    if kind in (Iterable, tuple):
        return f"a list whose items are {_wording(parts[0])}"
    return _PLAIN[kind][1] if kind in _PLAIN else f"a {kind.__name__}"

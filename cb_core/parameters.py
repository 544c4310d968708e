"""An object's parameters: the attributes that are named after its constructor's arguments."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


@functools.cache
def get_signature_parameters(constructor: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Return the named parameters of a class or function."""
    return {
        name: parameter
        for name, parameter in inspect.signature(constructor).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def get_parameters(instance: Any) -> dict[str, Any]:
    names = get_signature_parameters(instance.__class__)
    values = {name: getattr(instance, name) for name in names if hasattr(instance, name)}
    return {name: value for name, value in values.items() if type(value) is not _ReadOnlyAttribute}


class _ReadOnlyAttribute:
    """Allows one assignment. It has no `__get__`, so reads go straight to the instance."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __set__(self, instance: object, value: object) -> None:
        if self.name in vars(instance):
            class_name = type(instance).__name__
            raise AttributeError(
                f"{class_name}.{self.name} is read-only; construct a new {class_name} with "
                f"{self.name}={_format_parameter(value)}"
            )
        vars(instance)[self.name] = value


def freeze_parameters(cls: type) -> None:
    """Make the parameters of `cls` read-only once its constructor has assigned them."""
    for name in get_signature_parameters(cls):
        if not isinstance(getattr(cls, name, None), property):
            setattr(cls, name, _ReadOnlyAttribute(name))


def format_constructor_call(instance: Any) -> str:
    """Return the call that builds `instance`, without the arguments that have their default."""
    signature = get_signature_parameters(instance.__class__)
    arguments = (
        f"{name}={_format_parameter(value)}"
        for name, value in get_parameters(instance).items()
        if _format_parameter(value) != _format_parameter(signature[name].default)
    )
    return f"{type(instance).__name__}({', '.join(arguments)})"


def _format_parameter(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_format_parameter, value))})"
    if getattr(value, "ndim", 0):
        return f"<{'×'.join(map(str, value.shape))} array>"
    if type(value).__repr__ is object.__repr__:
        return f"<{type(value).__name__}>"
    return f"<{len(value)} items>" if isinstance(value, list) else repr(value)

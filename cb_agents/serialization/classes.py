"""The names under which classes are saved. A file refers to a class by this name alone."""

from collections.abc import Callable
from typing import TypeVar

from cb_core.features import FeatureEncoder
from cb_core.parameters import freeze_parameters

Class = TypeVar("Class", bound=type)

_classes_by_name: dict[str, type] = {"feature-encoder": FeatureEncoder}


def register_class(name: str, *, read_only: bool = True) -> Callable[[Class], Class]:
    """Return a decorator that lets instances of a class be saved.

    An instance is rebuilt from the attributes that are named after its constructor's parameters,
    and then by `set_state(get_state())` if it has these methods.

    Args:
        name: part of the file format, so it must never change.
        read_only: whether assigning a parameter after construction raises `AttributeError`.
    """

    def decorate_class(cls: Class) -> Class:
        known = _classes_by_name.get(name, cls)
        if known is not cls and known.__module__.startswith(("cb_agents.", "cb_core.")):
            raise ValueError(f"name {name!r} belongs to {known.__name__}; choose another")
        _classes_by_name[name] = cls
        if read_only:
            freeze_parameters(cls)
        return cls

    return decorate_class


def get_class(name: str) -> type:
    if name not in _classes_by_name:
        raise ValueError(
            f"no class is registered as {name!r}; import the package that defines it, "
            "or call cb_agents.register"
        )
    return _classes_by_name[name]


def find_class_name(cls: type) -> str | None:
    return next((name for name, known in _classes_by_name.items() if known is cls), None)

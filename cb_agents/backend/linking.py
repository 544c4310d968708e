"""Calls between states through function pointers.

The caller's machine code then depends on the interface alone. So the round loop is compiled once
for all agents, and M models and E exploration rules take M + E compilations.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from cb_agents.backend.compiler import compile_function
from cb_agents.backend.decorators import Kernel, is_compilable_function, kernel
from cb_agents.backend.digest import compute_digest
from cb_agents.backend.machine_code import NativeFunction, define_function, emit_call
from cb_agents.backend.memoization import cache_with_lock
from cb_agents.backend.state import State
from cb_agents.backend.state_types import StateType, get_state_type
from cb_core.saved_state import SavedState


class _Link(State):
    """A proxy that holds the address of a target state and of each of its compiled methods."""

    interface: ClassVar["Interface"]

    def __init__(self, target: Any, target_address: int, addresses: dict[str, int]) -> None:
        self._target, self.target_address = target, target_address
        for name, address in addresses.items():
            setattr(self, f"{name}_address", address)

    @classmethod
    def get_kernels(cls) -> dict[str, Kernel]:
        return cls.interface.forwarders

    def get_state(self) -> SavedState:
        return self._target.get_state()

    def set_state(self, values: Mapping[str, Any]) -> None:
        self._target.set_state(values)

    def copy_from(self, source: Self) -> None:
        self._target.copy_from(source._target)

    def __getattr__(self, name: str) -> Kernel:
        """Let the interpreter call a linked method."""
        if name not in self.interface.signatures:
            raise AttributeError(name)
        table: Any = self.get_field_table()
        entry_point = compile_function(
            self.interface.forwarders[name],
            get_state_type(table.format),
            *self.interface.signatures[name].args,
        )

        def call_entry_point(*arguments: Any) -> Any:
            return entry_point(table.address, *map(_get_address_if_state, arguments))

        return vars(self).setdefault(name, call_entry_point)

    def __reduce__(self) -> tuple[object, ...]:
        return _link_by_name, (self.interface.name, self._target)


class Interface:
    """Named methods with fixed signatures, such as `predict=VOID(ROUND, FLOAT_VECTOR)`."""

    def __init__(
        self, name: str, optional_methods: tuple[str, ...] = (), **signatures: Signature
    ) -> None:
        self.name, self.optional_methods, self.signatures = name, optional_methods, signatures
        self.forwarders = {
            method: _create_forwarder(name, method, signature)
            for method, signature in signatures.items()
        }
        self.link_class = type(f"{name}Link", (_Link,), {"interface": self})
        _interfaces[name] = self

    def link(self, target: Any) -> Any:
        """Compile `target`'s methods and return a proxy, or `target` if it cannot be compiled.

        An optional method that `target` lacks must not be called.
        """
        target_class = type(target)
        names = [name for name in self.signatures if hasattr(target_class, name)]
        if missing_names := set(self.signatures).difference(names, self.optional_methods):
            raise TypeError(f"{target_class.__name__} must implement {min(missing_names)}()")
        methods = {name: getattr(target_class, name) for name in names}
        if not (isinstance(target, State) and all(map(is_compilable_function, methods.values()))):
            return target
        if (table := target.get_field_table()) is None:
            return target
        state_type = get_state_type(table.format)
        addresses = dict.fromkeys(self.signatures, 0) | {
            name: _compile_target_method(method, state_type, self.signatures[name]).address
            for name, method in methods.items()
        }
        return self.link_class(target, table.address, addresses)


_interfaces: dict[str, Interface] = {}


def get_link_target(link: Any) -> Any:
    """Undo `Interface.link`."""
    return link._target if isinstance(link, _Link) else link


def _link_by_name(name: str, target: Any) -> Any:
    return _interfaces[name].link(target)


def _get_address_if_state(value: object) -> Any:
    table = value.get_field_table() if isinstance(value, State) else None
    return value if table is None else table.address


@cache_with_lock
def _compile_target_method(method: Any, state_type: StateType, signature: Signature) -> Any:
    name = f"{method.__name__}_{compute_digest(str(state_type), str(signature))}"
    return NativeFunction(method, name, signature.return_type(state_type, *signature.args))


def _create_forwarder(interface_name: str, method: str, signature: Signature) -> Kernel:
    """Create the kernel of a link, which calls the function at `self.<method>_address`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        address, target_address, packed = arguments
        target = builder.inttoptr(target_address, cgutils.voidptr_t)
        values = [target, *cgutils.unpack_tuple(builder, packed)]
        method_signature = signature.return_type(types.voidptr, *signature.args)
        return emit_call(context, builder, address, method_signature, values)

    def call_address(
        typing_context: object, address: types.Type, target: Any, arguments: Sequence[ir.Value]
    ) -> Any:
        return signature.return_type(address, target, types.Tuple(signature.args)), generate_code

    call_address.__name__ = f"call_{compute_digest(str(signature))}"  # enters the cache keys
    arguments = "".join(f"argument_{index}, " for index in range(len(signature.args)))
    source = f"""
def {interface_name}_{method}(self, {arguments}):
    return call(self.{method}_address, self.target_address, ({arguments}))
"""
    forwarder = define_function(source, {"call": intrinsic(call_address)})
    return kernel(forwarder)

"""A user's module, head or loss inside a config. A run directory stores only its name, never the code."""

from collections.abc import Callable, Iterable
from typing import Any

from yolojax.errors import UserError


class UserCode:
    """A named object. Instances are equal only if they wrap the same object, so `jit` never confuses two."""

    def __init__(self, value: Any, name: str = "") -> None:
        self._value = value
        self.name: str = name or getattr(value, "__name__", type(value).__name__)

    @property
    def value(self) -> Any:
        self.check_available()
        return self._value

    def check_available(self) -> None:
        if self._value is None:
            raise UserError(
                f"this run was trained with custom code ({self.name}), which a run directory does not store. "
                "Pass the `config` that defines it"
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserCode) and self._value is other._value and self.name == other.name

    def __hash__(self) -> int:
        return hash((id(self._value), self.name))

    def __repr__(self) -> str:
        return self.name


def build_decode_hook(available: Iterable[UserCode] = ()) -> Callable[[type, Any], UserCode]:
    """Return a msgspec `dec_hook` that resolves stored names among `available`, or leaves them unresolved."""
    code_by_name = {code.name: code for code in available}
    return lambda _, name: code_by_name.get(str(name)) or UserCode(None, str(name))

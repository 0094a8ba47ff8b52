"""The engine's fast form, for runs in which every key that the schema marks `compiled_out` is at its default.

The step loop is compiled twice. For the fast form it gets a view of the settings in which those keys are constants, so
the compiler drops the code of their mechanisms. That saves a fifth of a step.
"""

from typing import Any

from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from entrench.models.jit import instruction
from entrench.models.records import Records, column, settings_of
from entrench.models.schema import KEYS, Scenario

_DEFAULTS = settings_of(Scenario())
FROZEN = {key: column(_DEFAULTS, key).item() for key in KEYS if KEYS[key].compiled_out}


class Frozen(types.Type):  # type: ignore[misc]
    """numba's type for a settings record, or one of its tables, whose `FROZEN` keys read as constants."""

    def __init__(self, record: Any, prefix: str) -> None:
        self.record, self.prefix = record, prefix
        super().__init__(f"Frozen({prefix})")

    def field(self, name: str) -> Any:
        kind = self.record.typeof(name)
        return Frozen(kind, f"{self.prefix}{name}.") if isinstance(kind, types.Record) else kind


@register_model(Frozen)  # type: ignore[untyped-decorator]
def _model(manager: Any, kind: Frozen) -> Any:
    return models.PrimitiveModel(manager, kind, manager.lookup(kind.record).get_value_type())


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = Frozen

    def generic_resolve(self, kind: Frozen, name: str) -> Any:
        return kind.field(name)


@lower_getattr_generic(Frozen)  # type: ignore[untyped-decorator]
def _read(context: Any, builder: Any, kind: Frozen, value: Any, name: str) -> Any:
    if kind.prefix + name in FROZEN:
        return context.get_constant(kind.field(name), FROZEN[kind.prefix + name])
    return context.get_getattr(kind.record, name)(context, builder, kind.record, value, name)


@instruction
def view(typing: Any, settings: Any, extended: Any) -> Any:
    """Return the settings as they are or, if `extended` is None, frozen."""
    kind = Frozen(settings, "") if extended == types.none else settings
    return kind(settings, extended), lambda context, builder, signature, arguments: arguments[0]


def is_plain(settings: Records) -> bool:
    """Whether the fast form can run all these settings."""
    return all((column(settings, key) == value).all() for key, value in FROZEN.items())

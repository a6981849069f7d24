"""The classes that declare a world's state."""

import collections
import functools
import types
import typing
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from simbridge.core.errors import GameError, unknown
from simbridge.engine.ecs.fields import Array, ArrayShape, Size, is_number_type, zero_of

C = TypeVar("C", bound="Component")

CANCELLED, FREE, BORN, ALIVE, DYING = range(-1, 4)
"""The states of a row in a pool. Systems see rows from ALIVE up, so spawning and despawning wait for the tick's end."""

_HOOKS = {"__init__", "__new__", "__post_init__", "__bool__", "__len__", "__eq__", "__getattr__", "__setattr__"}


class Struct:
    """The base of components, resources and events: a class with annotated fields, and methods that systems may call.

    An instance made by calling the class only holds values to store, as for `app.spawn` or `events.send`.
    """

    def __init__(self, **values: Any) -> None:
        for name in values.keys() - field_owners(type(self)).keys():
            raise GameError(unknown(f"field of {type(self).__name__}", name, field_owners(type(self))))
        vars(self).update(values)

    def __repr__(self) -> str:
        shown = [name for name in field_owners(type(self)) if hasattr(self, name) and not name.startswith("_")]
        return f"{type(self).__name__}({', '.join(f'{name}={_brief(getattr(self, name))}' for name in shown)})"

    @classmethod
    def __compiled_as__(cls) -> Any:
        """Returns what compiled code calls for the class: a function that makes a named tuple of the fields given."""
        return _constructor(cls.__name__, *(name for name in field_owners(cls) if not name.startswith("_")), "nothing_")

    if TYPE_CHECKING:
        # A back end supplies these methods to the objects that it hands to systems.
        def _assign(self, values: "Struct") -> None: ...
        def _copy_from(self, other: "Struct") -> None: ...


class Component(Struct):
    """A set of fields that several kinds of entity can share. A kind gets a component by inheriting from it.

    A field is a `float`, `int`, `bool` or `IntEnum`, an `Array` of those, or a reference to an entity, written as
    `Enemy | None`. It starts as its default, or as zero. Numbers are stored in 32 bits. A component may have methods,
    constants and read-only properties, but no `__init__`.

    Example:
        ```python
        class Health(Component):
            points: int = 3

            def is_low(self) -> bool:
                return self.points <= 1
        ```
    """

    if TYPE_CHECKING:
        _state: int
        _generation: int
        _pooled: bool
        _changed: bool

        @property
        def entity_id(self) -> int:
            """A number that no other entity of this world has, while this one lives."""

        def _part(self, component: "type[C] | C") -> "C | None": ...
        def _pending(self, component: "type[Component] | Component") -> Any: ...

    def get(self, component: type[C]) -> C | None:
        """Returns this entity as another of its components or as its kind, or None if it does not have that one."""
        return self._part(component)

    def has(self, component: "type[Component]") -> bool:
        """Returns whether this entity has a component, or is of a kind. Use it in place of `isinstance`."""
        return self._part(component) is not None


class Kind(Component):
    """A class of entity, made of the components that it inherits and of any fields of its own.

    Calling the class makes the starting values of an entity, for `app.spawn` or `commands.spawn`. The class keyword
    `may_have` makes room for components that `Commands` can insert and remove during an episode.

    Example:
        ```python
        class Ghost(Kind, Position, Velocity, may_have=[Frozen]):
            age: int


        app.spawn(Ghost(x=0.5, vx=-0.01))
        ```
    """

    optional_components: ClassVar[tuple[type[Component], ...]] = ()
    """The components that this kind and its bases list in `may_have`."""

    def __init_subclass__(cls, may_have: Iterable[type[Component]] = ()) -> None:
        cls.optional_components = tuple(dict.fromkeys([*cls.optional_components, *may_have]))


class Resource(Struct):
    """A set of fields that each world has once, such as the score or the board.

    A resource exists as soon as a system asks for it. Every episode starts it from its defaults, or from the values
    that were given to `app.insert_resource`.

    Example:
        ```python
        class Clock(Resource):
            ticks_left: int = 300


        def count_down(clock: Clock) -> None:
            clock.ticks_left -= 1
        ```
    """


class Settings(Resource):
    """A resource whose values users choose, with `--set game.NAME=VALUE` or a `settings=` argument.

    Changing one needs no recompiling, and a [low, high] range is drawn anew for each episode. Each field is one number.

    Example:
        ```python
        class Rules(Settings):
            gravity: float = 0.001


        def pull_down(ball: Ball, rules: Rules) -> None:
            ball.vy -= rules.gravity


        app.add_settings(Rules)
        ```
    """


class Event(Struct):
    """A message from one system to others in the same world. Its fields are declared as a component's are.

    Declare it with `app.add_event`. Systems send and read it through `Events`.
    """


class Declaration(NamedTuple):
    """What a class says of one field: its type, the sizes of its array if it has one, and its default."""

    type: Any
    sizes: tuple[Size, ...]
    default: Any


def field_owners(cls: type) -> dict[str, type]:
    """Returns a class's fields in order, each with the class that first declared it."""
    owners: dict[str, type] = {}
    for base in reversed(cls.__mro__):
        if not issubclass(base, Struct) or base.__module__ == __name__:
            continue
        for name, annotation in base.__annotations__.items():
            if "ClassVar" in str(annotation):
                continue
            if not issubclass(base, owners.setdefault(name, base)):
                raise GameError(f"{cls.__name__} gets `{name}` from both {base.__name__} and {owners[name].__name__}.")
            if name in ("entity_id", "get", "has"):
                raise GameError(f"{base.__name__}.{name} hides what every entity has by that name. Rename it.")
    return owners


def declarations(cls: type, known: Mapping[str, type]) -> dict[str, Declaration]:
    """Checks and returns the declarations of a class's fields. `known` resolves names in quoted annotations."""
    for base in (base for base in cls.__mro__[:-1] if base.__module__ != __name__):
        for name, member in vars(base).items():
            if name in _HOOKS or (isinstance(member, property) and member.fset):
                raise GameError(
                    f"{base.__name__}.{name} would never run: systems reach an entity's fields directly. "
                    "Give fields defaults, and put the logic in an ordinary method or function."
                )
    try:
        hints = typing.get_type_hints(cls, localns=dict(known))
    except NameError as error:
        raise GameError(f"A field of {cls.__name__} has a type that cannot be found: {error}.") from None
    return {name: _declaration(cls, name, hints[name]) for name in field_owners(cls)}


def _declaration(cls: type, name: str, hint: Any) -> Declaration:
    where, default = f"{cls.__name__}.{name}", getattr(cls, name, None)
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if is_number_type(hint):
        return Declaration(hint, (), zero_of(hint) if default is None else default)
    if origin is Array and is_number_type(arguments[0]):
        if not isinstance(default, ArrayShape) or not default.sizes:
            raise GameError(f"{where} needs a shape, as in `{name}: Array[int] = array(6, 7)`.")
        return Declaration(arguments[0], default.sizes, zero_of(arguments[0]))
    if (
        origin in (types.UnionType, typing.Union)
        and arguments[1:] == (type(None),)
        and is_subclass(arguments[0], Component)
    ):
        return Declaration(arguments[0], (), None)
    shown = getattr(hint, "__name__", hint)
    example = shown if is_subclass(hint, Component) else "Enemy"
    raise GameError(
        f"{where} cannot be a {shown}: a world's state has a fixed size. A field is a float, int, bool, IntEnum, "
        f"`Array[float] = array(n)`, or `{example} | None` to refer to an entity."
    )


def is_subclass(value: object, base: type) -> bool:
    """Returns whether a value is a class that derives from `base`. Unlike `issubclass`, it takes any value."""
    return isinstance(value, type) and issubclass(value, base)


@functools.cache
def _constructor(name: str, *fields: str) -> Any:
    scope = {"__name__": __name__, "_values": collections.namedtuple(name, fields)}
    exec(f"def {name}({'=None, '.join(fields)}=None): return _values({', '.join(fields)})", scope)
    return scope[name]


def _brief(value: object) -> str:
    return f"<{type(value).__name__}>" if isinstance(value, Struct) else repr(value)

"""2D physics: circles and boxes that move, push, slide and bounce, but do not spin."""

import inspect
from typing import TypeVar

import numpy as np

from simbridge.core.errors import GameError
from simbridge.engine.ecs.app import App, Plugin
from simbridge.engine.ecs.components import Component, Event, Kind, Resource
from simbridge.engine.ecs.fields import Array, array
from simbridge.engine.ecs.parameters import Events, Query
from simbridge.engine.ecs.schedule import Update
from simbridge.engine.plugins.dynamics.space import Space, body_at, edge_at, header_of, kept_at, space_at
from simbridge.engine.plugins.dynamics.step import physics_step
from simbridge.engine.plugins.spatial import Shape, Velocity
from simbridge.jit.linked import STACK_BLOCK_SIZE, stack_block

A = TypeVar("A", bound=Component)
B = TypeVar("B", bound=Component)


class Body(Shape, Velocity):
    """The component for entities that `physics` moves and collides. It has the fields of `Shape` and `Velocity` too.

    Example:
        ```python
        class Puck(Kind, Body):
            radius: float = 0.05
            bounce: float = 0.9
        ```
    """

    mass: float = 1.0
    """How hard the body is to push. A mass of 0 means that nothing can push it, and that it ignores gravity."""
    bounce: float = 0.5
    """The share of their closing speed with which two bodies part. The higher of the two counts."""
    drag: float
    """The share of its speed that the body loses in each tick."""
    solid: bool = True
    """A body that is not solid passes through others, and only reports its contacts."""
    layer: int = 1
    """The collision layers that the body is on, as bits."""
    touches: int = -1
    """The layers that it meets. Two bodies meet if each one's `layer` shares a bit with the other's `touches`."""
    friction: float
    """The grip between two bodies, as a share of the force that presses them together. The higher of the two counts."""


class Wall(Kind, Body):
    """A ready kind of body that nothing can push. `wall` and `walls_around` make these."""

    mass: float = 0.0
    bounce: float = 0.0


class Contact(Event):
    """The event that physics sends at every tick in which two bodies press on or pass through each other.

    Contacts come in the order in which they happened. Two massless bodies never meet.

    Example:
        ```python
        def count_wall_hits(contacts: Events[Contact], score: Score) -> None:
            for contact in contacts:
                body, struck = contact.between(Body, Wall)
                if body and struck:
                    score.points += 1
        ```
    """

    first: Body | None
    """One of the two bodies, or None if it has gone since."""
    second: Body | None
    """The other body, or None if it has gone since."""
    normal_x: float
    """The x part of the unit vector from the first body towards the second."""
    normal_y: float
    """The y part of that vector."""
    speed: float
    """The speed at which the two were closing along that vector."""

    def between(self, one: type[A], other: type[B]) -> tuple[A | None, B | None]:
        """Returns the two bodies as `one` and `other`, in that order, or two Nones if they are not such a pair."""
        first, second = self.first, self.second
        if first is not None and second is not None:
            if first.has(one) and second.has(other):
                return first.get(one), second.get(other)
            if second.has(one) and first.has(other):
                return second.get(one), first.get(other)
        return None, None


def most_bodies(app: App) -> int:
    """Returns the most bodies that a world can hold, and at least 1."""
    return max(1, app.capacity(Body))


def _most_kept(app: App) -> int:
    """Returns the number of resting contacts to make room for: bodies touch in up to about three pairs each.

    This is asked once the game is fully declared, so it also checks the game's kinds.
    """
    for kind in (kind for kind in app.entities if issubclass(kind, Body)):
        declared = next(base for base in kind.__mro__ if "friction" in inspect.get_annotations(base))
        hint = str(inspect.get_annotations(declared)["friction"])
        if "float" not in hint or "Array" in hint:
            raise GameError(f"{kind.__name__}.friction is physics' own field. Declare it as a float, or rename it.")
    return 3 * most_bodies(app)


class PhysicsState(Resource):
    """Gravity, and the impulses with which bodies rested on each other in the last tick."""

    gravity_x: float
    gravity_y: float
    kept: int
    ids: Array[int] = array(_most_kept, 2)
    impulses: Array[float] = array(_most_kept, 2)


def physics(gravity: tuple[float, float] = (0.0, 0.0), contacts_per_body: int = 8) -> Plugin:
    """Returns a plugin that moves every `Body` at each tick, resolves its collisions, and sends `Contact` events.

    Bodies are circles and boxes, which slide and bounce but do not spin. However fast they are, they never pass through
    a wall. The plugin's system runs where the plugin is added among the Update systems, in the set "physics".

    Args:
        gravity: What is added to the velocity of each body with a mass, at each tick.
        contacts_per_body: How many contacts a tick has room for, for each body that a world can hold.

    Example:
        ```python
        class Marble(Kind, Body):
            radius: float = 0.05


        app.spawn(Marble(vx=0.02), *walls_around(1.0, 0.6))
        app.add_plugins(physics(gravity=(0, -0.001)))
        ```
    """
    pull_x, pull_y = map(float, gravity)

    def most_contacts(app: App) -> int:
        bodies = most_bodies(app)
        return max(1, min(contacts_per_body * bodies, bodies * (bodies - 1) // 2))

    def add_physics(app: App) -> None:
        options = ("physics", pull_x, pull_y, contacts_per_body)
        if options in app.extensions:  # by another plugin that needs it
            return
        if Contact in app.events:
            raise GameError("physics was added twice, with different arguments.")
        app.extensions.append(options)
        app.insert_resource(PhysicsState(gravity_x=pull_x, gravity_y=pull_y))
        app.add_event(Contact, most_contacts)
        app.add_systems(Update, move_bodies, in_set="physics")

    return add_physics


def wall(x1: float, y1: float, x2: float, y2: float, thickness: float = 0.1) -> Wall:
    """Returns a `Wall` from one point to another, for `app.spawn`."""
    built = Wall(half_height=thickness / 2)
    built.stretch(x1, y1, x2, y2)
    return built


def walls_around(half_width: float, half_height: float, thickness: float = 1.0) -> list[Wall]:
    """Returns four walls whose inner faces bound a room around the origin, for `app.spawn(*walls)`."""
    x, y = half_width + thickness / 2, half_height + thickness / 2
    corners = [(-x, -y), (x, -y), (x, y), (-x, y)]
    return [wall(*corners[k - 1], *corners[k], thickness) for k in range(4)]


def move_bodies(bodies: Query[Body], state: PhysicsState, contacts: Events[Contact]) -> None:
    """Copies the bodies into a block of working memory, has the physics routine move them, and copies them back."""
    count = massless = 0
    for body in bodies:
        count, massless = count + 1, massless + (not body.mass > 0)
    most_pairs = max(contacts._capacity, 8 * count)  # pairs that only touch need room too, but send no contact
    size = space_at(0, count, massless, most_pairs).end
    block = stack_block() if size <= STACK_BLOCK_SIZE else np.empty(size, np.uint8)
    space = space_at(int(np.int64(block.ctypes.data)), count, massless, most_pairs)
    _load_state(state, space)
    _copy_in(bodies, state, space)
    found = physics_step((space.boxes, count, massless, most_pairs))
    _copy_out(bodies, space)
    _store_state(state, space)
    for place in range(min(found, contacts._capacity)):
        pair = edge_at(space, place)
        first, second = _entity(bodies, space, pair["first"]), _entity(bodies, space, pair["second"])
        x, y = pair["normal_x"], pair["normal_y"]
        contacts.send(Contact(first=first, second=second, normal_x=x, normal_y=y, speed=pair["closing"]))
    block[0] = 0  # compiled code frees an array after its last use
    if not 0 <= found <= contacts._capacity:
        raise OverflowError("too many contacts in one tick: raise contacts_per_body in physics(...)")


def _load_state(state: PhysicsState, space: Space) -> None:
    header, count = header_of(space), max(0, min(state.kept, space.most_pairs))
    header["gravity_x"], header["gravity_y"], header["kept_count"] = state.gravity_x, state.gravity_y, count
    for number in range(count):
        kept = kept_at(space, number)
        kept["first_id"], kept["second_id"] = state.ids[number, 0], state.ids[number, 1]
        kept["push"], kept["grip"] = state.impulses[number, 0], state.impulses[number, 1]


def _store_state(state: PhysicsState, space: Space) -> None:
    """Keeps all the impulses or none, since which ones had room would depend on the order of the bodies."""
    count = int(header_of(space)["kept_count"])
    state.kept = count if count <= len(state.ids) else 0
    for number in range(state.kept):
        kept = kept_at(space, number)
        state.ids[number, 0], state.ids[number, 1] = int(kept["first_id"]), int(kept["second_id"])
        state.impulses[number, 0], state.impulses[number, 1] = kept["push"], kept["grip"]


def _copy_in(bodies: Query[Body], state: PhysicsState, space: Space) -> None:
    """Copies the bodies in two passes, since reading over eight columns at once can overflow a set of the cache."""
    massless, movable = 0, space.massless
    for body in bodies:
        has_mass = body.mass > 0
        row = body_at(space, movable if has_mass else massless)
        massless, movable = massless + (not has_mass), movable + has_mass
        row["entity_id"], row["mass"], row["bounce"], row["friction"] = (
            body.entity_id,
            body.mass,
            body.bounce,
            body.friction,
        )
        row["vx"] = (body.vx + state.gravity_x * has_mass) * (1 - body.drag)
        row["vy"] = (body.vy + state.gravity_y * has_mass) * (1 - body.drag)
        row["solid"], row["layer"] = body.solid, body.layer
    massless, movable = 0, space.massless
    for body in bodies:
        has_mass = body.mass > 0
        row = body_at(space, movable if has_mass else massless)
        massless, movable = massless + (not has_mass), movable + has_mass
        row["x"], row["y"], row["touches"] = body.x, body.y, body.touches
        if body.radius > 0:
            row["radius"], row["half_width"], row["half_height"] = body.radius, 0.0, 0.0
            row["axis_x"], row["axis_y"] = 1.0, 0.0
        else:
            row["radius"], row["half_width"], row["half_height"] = 0.0, body.half_width, body.half_height
            row["axis_x"], row["axis_y"] = body.axis_x, body.axis_y


def _copy_out(bodies: Query[Body], space: Space) -> None:
    for index in range(space.body_count):
        row = body_at(space, index)
        if index >= space.massless or row["vx"] or row["vy"]:
            body = _entity(bodies, space, index)
            if body is not None:
                body.x, body.y, body.vx, body.vy = row["x"], row["y"], row["vx"], row["vy"]


def _entity(bodies: Query[Body], space: Space, index: int) -> Body | None:
    return bodies.get(int(body_at(space, int(index))["entity_id"]))

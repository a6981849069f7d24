"""A wave shooter. The player scores for each enemy shot, and an enemy scores by reaching the player."""

import math

from simbridge import (
    App,
    Body,
    Brain,
    Commands,
    Contact,
    Episode,
    Event,
    Events,
    Kind,
    Mouse,
    Query,
    Reset,
    Resource,
    Rng,
    Update,
    Wall,
    brain,
    distance,
    fields,
    nearest,
    physics,
    rays,
    walls_around,
)  # fmt: skip

HALF_WIDTH, HALF_HEIGHT = 1.0, 0.7
PLAYER_PUSH, ENEMY_PUSH, BULLET_SPEED, RELOAD = 0.0014, 0.0015, 0.03, 22
MOST_ENEMIES, WAVE_PAUSE, ENEMY_PATIENCE = 6, 50, 600
SCENERY, PLAYERS, ENEMIES, BULLETS = 1, 2, 4, 8
STEPS = -1, 0, 1


class Walker(Body):
    """A body that walks in one of eight directions, as the player and the enemies do."""

    drag: float = 0.12
    bounce: float = 0.0
    move_x: int
    move_y: int

    def walk(self, push: float) -> None:
        """Speeds the body up in its chosen direction, no faster on a diagonal."""
        push = push / math.sqrt(2) if self.move_x and self.move_y else push
        self.vx += push * self.move_x
        self.vy += push * self.move_y


class Player(Kind, Walker, Brain):
    """The player, who shoots in the direction of `aim_x` and `aim_y` whenever it has reloaded."""

    radius: float = 0.04
    layer: int = PLAYERS
    aim_x: int
    aim_y: int
    reloading: int
    health: int = 5
    kills: int


class Enemy(Kind, Walker, Brain):
    """An enemy. `gap` is its distance from the player in the last tick."""

    radius: float = 0.038
    layer: int = ENEMIES
    age: int
    gap: float


class Bullet(Kind, Body):
    """One of the player's shots, which meets only enemies and scenery."""

    radius: float = 0.014
    solid: bool = False
    layer: int = BULLETS
    touches: int = SCENERY | ENEMIES


class Rock(Kind, Body):
    """A round obstacle."""

    mass: float = 0.0
    bounce: float = 0.0


class Waves(Resource):
    """The number of the present wave, and the ticks of the pause before the next."""

    number: int
    pause: int = WAVE_PAUSE


class Fired(Event):
    """Tells the drawing that the player has fired."""


class NewWave(Event):
    """Tells the drawing that a wave has begun."""


class Hit(Event):
    """Tells the drawing where an enemy was shot, or has bitten the player."""

    x: float
    y: float
    hurt_player: bool


def scatter_rocks(rocks: Query[Rock], rng: Rng) -> None:
    """Puts a rock of a random size in each quarter of the arena."""
    for corner, rock in enumerate(rocks):
        rock.x = (corner % 2 * 2 - 1) * rng.uniform(0.25, 0.7)
        rock.y = (corner // 2 * 2 - 1) * rng.uniform(0.2, 0.42)
        rock.radius = rng.uniform(0.06, 0.12)


def send_waves(
    waves: Waves, enemies: Query[Enemy], player: Player, rng: Rng, commands: Commands, news: Events[NewWave]
) -> None:
    """Spawns a larger wave at the sides, away from the player, a little after the last enemy has gone."""
    if enemies:
        return
    waves.pause -= 1
    if waves.pause <= 0:
        waves.number, waves.pause = waves.number + 1, WAVE_PAUSE
        news.send(NewWave())
        for _ in range(min(waves.number + 1, MOST_ENEMIES)):
            x, y = rng.sign() * (HALF_WIDTH - 0.05), rng.uniform(-1, 1) * (HALF_HEIGHT - 0.05)
            too_close = math.sqrt((x - player.x) ** 2 + (y - player.y) ** 2) < 0.7
            commands.spawn(Enemy(x=-x if too_close else x, y=y))


def move_and_shoot(player: Player, commands: Commands, shots: Events[Fired]) -> None:
    """Moves the player, and fires if it is aiming and has reloaded."""
    player.walk(PLAYER_PUSH)
    player.reloading = max(player.reloading - 1, 0)
    if (player.aim_x or player.aim_y) and not player.reloading:
        speed = BULLET_SPEED / math.sqrt(player.aim_x**2 + player.aim_y**2)
        commands.try_spawn(Bullet(x=player.x, y=player.y, vx=speed * player.aim_x, vy=speed * player.aim_y))
        player.reloading = RELOAD
        shots.send(Fired())


def move_enemies(enemies: Query[Enemy], player: Player, commands: Commands) -> None:
    """Moves the enemies, and pays a little for closing in.

    One that hides for too long withers, which costs it more than being shot.
    """
    for enemy in enemies:
        enemy.walk(ENEMY_PUSH)
        enemy.reward += 0.3 * (enemy.gap - distance(enemy, player)) * (enemy.age > 0)
        enemy.gap, enemy.age = distance(enemy, player), enemy.age + 1
        if enemy.age == ENEMY_PATIENCE:
            remove(enemy, -1.0, commands)


def remove(enemy: Enemy, reward: float, commands: Commands) -> None:
    """Gives an enemy its last reward, and despawns it."""
    enemy.reward += reward
    enemy.age = -1  # it stays in view until the tick's end, and must not count twice
    commands.despawn(enemy)


def resolve_hits(
    contacts: Events[Contact], player: Player, episode: Episode, commands: Commands, hits: Events[Hit]
) -> None:
    """Settles each bullet's hit and each enemy's bite, and ends the episode if the player has no health left."""
    for contact in contacts:
        bullet, struck = contact.between(Bullet, Body)
        if bullet and struck:
            commands.despawn(bullet)
            if (shot := struck.get(Enemy)) and shot.age >= 0:
                player.reward += 1
                player.kills += 1
                remove(shot, -0.25, commands)
                hits.send(Hit(x=shot.x, y=shot.y))
        biter, _ = contact.between(Enemy, Player)
        if biter and biter.age >= 0:
            player.reward -= 1
            player.health -= 1
            remove(biter, 1.0, commands)
            hits.send(Hit(x=biter.x, y=biter.y, hurt_player=True))
    if player.health <= 0:
        episode.end()


def towards(x: float, y: float) -> tuple[int, int]:
    """Returns the nearest of the eight directions to a vector."""
    slack = 0.414 * max(abs(x), abs(y))
    return int(x > slack) - int(x < -slack), int(y > slack) - int(y < -slack)


def kite_and_shoot(me: Player, enemies: Query[Enemy]) -> None:
    """Shoots ahead of the nearest enemy. Backs away from close ones, and from the walls."""
    x, y, least = -me.x, -me.y, math.inf
    me.aim_x = me.aim_y = 0
    for enemy in enemies:
        gap = distance(me, enemy) + 1e-6
        x, y = x + 0.06 * (me.x - enemy.x) / gap**3, y + 0.06 * (me.y - enemy.y) / gap**3
        if gap < least:
            least, flight = gap, gap / BULLET_SPEED
            me.aim_x, me.aim_y = towards(enemy.x + flight * enemy.vx - me.x, enemy.y + flight * enemy.vy - me.y)
    me.move_x, me.move_y = towards(x, y) if abs(x) + abs(y) > 0.1 else (0, 0)


def hunt(me: Enemy, player: Player, rocks: Query[Rock]) -> None:
    """Heads for where the player is going, and veers round a rock that is in the way."""
    gap = distance(me, player) + 1e-6
    x, y = (player.x + 30 * gap * player.vx - me.x) / gap, (player.y + 30 * gap * player.vy - me.y) / gap
    for rock in rocks:
        ahead, left = (rock.x - me.x) * x + (rock.y - me.y) * y, (rock.y - me.y) * x - (rock.x - me.x) * y
        if 0 < ahead < min(gap, rock.radius + 0.15) and abs(left) < rock.radius + me.radius:
            x, y = x + math.copysign(1.5, left) * y, y - math.copysign(1.5, left) * x
    me.move_x, me.move_y = towards(x, y)


def hold_to_shoot(me: Player, mouse: Mouse) -> dict[str, int] | None:
    """Aims a person's player at the mouse while its button is down."""
    x, y = towards(mouse.x - me.x, mouse.y - me.y)
    return {"aim_x": x, "aim_y": y} if mouse.held or mouse.clicked else None


def kills(player: Player) -> int:
    """Measures how many enemies the player has shot."""
    return player.kills


def waves_reached(waves: Waves) -> int:
    """Measures how many waves have begun."""
    return waves.number


def rules(app: App) -> None:
    """Declares the game's entities, systems and brains."""
    app.time_limit = 60 * 60
    app.spawn(Player(), *(Rock() for _ in range(4)), *walls_around(HALF_WIDTH, HALF_HEIGHT))
    app.add_pool(Enemy, MOST_ENEMIES)
    app.add_pool(Bullet, 6)
    app.add_event(Fired, 1)
    app.add_event(NewWave, 1)
    app.add_event(Hit, MOST_ENEMIES)
    app.add_systems(Reset, scatter_rocks)
    app.add_systems(Update, send_waves, move_and_shoot, move_enemies)
    app.add_plugins(physics())
    app.add_systems(Update, resolve_hits)
    app.add_metric(kills)
    app.add_metric(waves_reached)

    moves, own = {"move_x": STEPS, "move_y": STEPS}, ("x", "y", "vx", "vy")
    player = brain(
        Player,
        sensor=(fields(*own, "reloading"), nearest(Enemy, 3, velocity=True), rays(8, 1.2, sees=(Enemy, Rock, Wall))),
        actions={**moves, "aim_x": STEPS, "aim_y": STEPS},
        script=kite_and_shoot,
        keys={
            "move_x": {"a": -1, "d": 1},
            "move_y": {"w": 1, "s": -1},
            "aim_x": {"left": -1, "right": 1},
            "aim_y": {"up": 1, "down": -1},
        },
        mouse=hold_to_shoot,
        period=4,
    )
    sightings = nearest(Player, 1, velocity=True), nearest(Bullet, 2, velocity=True), nearest(Enemy, 1)
    enemy = brain(
        Enemy,
        sensor=(fields(*own), *sightings, rays(8, 0.4, sees=(Rock,))),
        actions=moves,
        script=hunt,
        keys=[
            {"move_x": {"left": -1, "right": 1}, "move_y": {"up": 1, "down": -1}},
            {"move_x": {"j": -1, "l": 1}, "move_y": {"i": 1, "k": -1}},
        ],
        period=4,
    )
    app.add_plugins(player, enemy)

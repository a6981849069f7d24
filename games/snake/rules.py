"""Four snakes race for food. One that runs into a wall or a snake is out. The longest at the end wins."""

from enum import IntEnum

from simbridge import (
    App,
    Array,
    Brain,
    Commands,
    Episode,
    Kind,
    Position,
    Query,
    Reset,
    Resource,
    Rng,
    Settings,
    Update,
    array,
    brain,
    fields,
    grid,
    nearest,
    one_hot,
)  # fmt: skip

SIDE, FIRST_LENGTH, FOODS = 22, 3, 5
STEP_X, STEP_Y = (1, 0, -1, 0), (0, 1, 0, -1)


class Way(IntEnum):
    """A direction on the board, and an index of `STEP_X` and `STEP_Y`."""

    RIGHT, UP, LEFT, DOWN = range(4)


class Snake(Kind, Position, Brain):
    """A snake, whose head is at `x` and `y`. Its tail stays put for `growing` more ticks."""

    colour: int
    way: Way
    length: int = FIRST_LENGTH
    growing: int = FIRST_LENGTH - 1
    tail_x: int
    tail_y: int


class Rules(Settings):
    """The game's settings."""

    only_a_grid: bool = False
    """Whether snakes see nothing but the cells around them, as suits a convolutional network."""


class Food(Kind, Position):
    """A piece of food."""


class Board(Resource):
    """The cells that the snakes' bodies take up."""

    taken: Array[bool] = array(SIDE, SIDE)
    colours: Array[int] = array(SIDE, SIDE)
    onward: Array[Way] = array(SIDE, SIDE)
    """The way that the head left each cell, which the tail follows."""


def is_free(board: Board, x: int, y: int) -> bool:
    """Returns whether a cell is on the board and has no snake in it."""
    return 0 <= x < SIDE and 0 <= y < SIDE and not board.taken[x, y]


def occupy(board: Board, snake: Snake) -> None:
    """Marks the cell of a snake's head as taken."""
    board.taken[int(snake.x), int(snake.y)], board.colours[int(snake.x), int(snake.y)] = True, snake.colour


def pull_tail(board: Board, snake: Snake) -> None:
    """Frees the cell of a snake's tail, and moves the tail one cell along the body."""
    way = board.onward[snake.tail_x, snake.tail_y]
    board.taken[snake.tail_x, snake.tail_y] = False
    snake.tail_x += STEP_X[way]
    snake.tail_y += STEP_Y[way]


def hatch(snakes: Query[Snake], board: Board, rng: Rng) -> None:
    """Starts each snake at a random place in its own quarter of the board."""
    for snake in snakes:
        snake.tail_x = snake.colour % 2 * SIDE // 2 + rng.integer(3, SIDE // 2 - 3)
        snake.tail_y = snake.colour // 2 * SIDE // 2 + rng.integer(3, SIDE // 2 - 3)
        snake.x, snake.y, snake.way = snake.tail_x, snake.tail_y, Way.LEFT if snake.colour % 2 else Way.RIGHT
        occupy(board, snake)


def slither(snakes: Query[Snake], board: Board) -> None:
    """Moves each head by one cell, and each tail too unless its snake is growing."""
    for snake in snakes:
        board.onward[int(snake.x), int(snake.y)] = snake.way
        snake.x += STEP_X[snake.way]
        snake.y += STEP_Y[snake.way]
        if snake.growing:
            snake.growing -= 1
        else:
            pull_tail(board, snake)


def crash(snakes: Query[Snake], board: Board, commands: Commands) -> None:
    """Takes out each snake that has hit a wall or a snake. All heads move at once, so two that meet are both out."""
    crashed = 0
    for snake in snakes:
        head_on = False
        for other in snakes:
            head_on |= other is not snake and other.x == snake.x and other.y == snake.y
        crashed |= (head_on or not is_free(board, int(snake.x), int(snake.y))) << snake.colour
    for snake in snakes:
        if crashed >> snake.colour & 1:
            snake.reward -= 1
            commands.despawn(snake)
            for _ in range(snake.length - snake.growing - 1):
                pull_tail(board, snake)
            snake.length = 0
        else:
            occupy(board, snake)


def eat(snakes: Query[Snake], foods: Query[Food], commands: Commands) -> None:
    """Rewards and lengthens each snake whose head is on food."""
    for food in foods:
        for snake in snakes:
            if snake.length and snake.x == food.x and snake.y == food.y:
                snake.reward += 1
                snake.length += 1
                snake.growing += 1
                commands.despawn(food)


def grow_food(board: Board, foods: Query[Food], rng: Rng, commands: Commands) -> None:
    """Adds food at a random cell, if that is empty and the pool has room."""
    x, y = rng.integer(0, SIDE), rng.integer(0, SIDE)
    for food in foods:
        if food.x == x and food.y == y:
            return
    if not board.taken[x, y]:
        commands.try_spawn(Food(x=x, y=y))


def judge(snakes: Query[Snake], episode: Episode) -> None:
    """Marks the longest snakes as the winners so far, and ends the episode once all are out."""
    longest = 0
    for snake in snakes:
        longest = max(longest, snake.length)
    for snake in snakes:
        snake.won = snake.length == longest > 0
    if longest == 0:
        episode.end()


def not_backwards(me: Snake, allowed: Array[bool]) -> None:
    """Forbids a snake to turn back into itself."""
    allowed[(me.way + 2) % 4] = False


def greedy(me: Snake, foods: Query[Food], board: Board) -> None:
    """Takes the free step that ends nearest to any food."""
    best, chosen = 9999.0, int(me.way)
    for way in range(4):
        x, y = int(me.x) + STEP_X[way], int(me.y) + STEP_Y[way]
        if way != (me.way + 2) % 4 and is_free(board, x, y):
            gap = 999.0
            for food in foods:
                gap = min(gap, abs(food.x - x) + abs(food.y - y))
            if gap < best:
                best, chosen = gap, way
    me.way = Way(chosen)


def rules(app: App) -> None:
    """Declares the game's entities, systems and brain."""
    app.time_limit, app.tick_rate = 500, 8
    app.spawn(*(Snake(colour=colour) for colour in range(4)))
    app.add_pool(Snake)
    app.add_pool(Food, FOODS)
    app.add_systems(Reset, hatch)
    app.add_systems(Update, slither, crash, eat, grow_food, judge)
    senses = (
        grid(4, (Board, "taken")),
        nearest(Food, 3),
        nearest(Snake, 2),
        one_hot("way", Way),
        fields("x", "y", "length"),
    )
    keys = [{"way": dict(zip(names, Way, strict=True))} for names in ("dwas", ("right", "up", "left", "down"))]
    only_a_grid = grid(5, (Board, "taken"), Food, Snake)
    app.add_plugins(
        brain(
            Snake,
            sensor=only_a_grid if app.add_settings(Rules).only_a_grid else senses,
            actions={"way": Way},
            masks={"way": not_backwards},
            script=greedy,
            keys=keys,
            team="colour",
        )
    )

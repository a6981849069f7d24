"""Two players take turns to drop a disc into a column. Four in a row wins."""

from simbridge import (
    App,
    Array,
    Brain,
    Episode,
    Kind,
    Mouse,
    Query,
    Reset,
    Resource,
    Rng,
    Sensor,
    Update,
    array,
    brain,
)  # fmt: skip

COLUMNS, ROWS = 7, 6


class Player(Kind, Brain):
    """One of the two players. `disc` is 1 or -1, and `column` is the move that it has chosen."""

    disc: int
    column: int


class Board(Resource):
    """The discs, how high each column is filled, and the column of the latest move."""

    discs: Array[int] = array(COLUMNS, ROWS)
    """Each cell's disc, which is 1 or -1, or 0 where there is none."""
    heights: Array[int] = array(COLUMNS)
    latest: int = -1
    over: bool


def makes_four(board: Board, column: int, row: int, disc: int) -> bool:
    """Returns whether `disc` at this cell would be in a row of four."""
    for step_x, step_y in (1, 0), (0, 1), (1, 1), (1, -1):
        length = 1
        for sign in 1, -1:
            x, y = column + sign * step_x, row + sign * step_y
            while 0 <= x < COLUMNS and 0 <= y < ROWS and board.discs[x, y] == disc:
                length, x, y = length + 1, x + sign * step_x, y + sign * step_y
        if length >= 4:
            return True
    return False


def toss_for_first_move(players: Query[Player], rng: Rng) -> None:
    """Gives the first turn to a random player."""
    players[rng.integer(0, 2)].request_decision()


def end_when_over(board: Board, episode: Episode) -> None:
    """Ends the episode a tick after the last move, so that the move is seen."""
    if board.over:
        episode.end()


def drop(players: Query[Player], board: Board, episode: Episode) -> None:
    """Plays the move of the player whose turn it is, and passes the turn on unless the game is over."""
    mover, other = (players[0], players[1]) if players[0].decided else (players[1], players[0])
    if mover.decided:
        column, row = mover.column, board.heights[mover.column]
        board.discs[column, row], board.heights[column], board.latest = mover.disc, row + 1, column
        if makes_four(board, column, row, mover.disc):
            mover.reward, other.reward, mover.won = 1.0, -1.0, True
        board.over = mover.won or episode.tick + 1 == COLUMNS * ROWS
        if not board.over:
            other.request_decision()


def see_board(me: Player, board: Board, out: Array[float]) -> None:
    """Fills three channels: my discs, the other's, and the cells where the next disc can land."""
    for column in range(COLUMNS):
        for row in range(ROWS):
            out[0, column, row] = board.discs[column, row] == me.disc
            out[1, column, row] = board.discs[column, row] == -me.disc
            out[2, column, row] = board.heights[column] == row


def open_columns(me: Player, board: Board, allowed: Array[bool]) -> None:
    """Allows only the columns that are not full."""
    for column in range(COLUMNS):
        allowed[column] = board.heights[column] < ROWS


def search_two_plies(me: Player, board: Board, rng: Rng) -> None:
    """Tries each move and each reply. It takes a win, avoids a loss, and otherwise picks at random."""
    best = -9.0
    for column in range(COLUMNS):
        if board.heights[column] < ROWS:
            value = 1.0 if makes_four(board, column, board.heights[column], me.disc) else 0.0
            for reply in range(COLUMNS if value == 0 else 0):
                row = board.heights[reply] + (reply == column)
                # My move's cell is still empty, which breaks the other's rows just as my disc would.
                if row < ROWS and makes_four(board, reply, row, -me.disc):
                    value = -1.0
            value += 0.5 * rng.random()
            if value > best:
                best, me.column = value, column


def click_a_column(me: Player, mouse: Mouse) -> dict[str, int] | None:
    """Plays the column that a person has clicked, if any."""
    return {"column": round(mouse.x)} if mouse.clicked and 0 <= round(mouse.x) < COLUMNS else None


def rules(app: App) -> None:
    """Declares the game's entities, systems and brain."""
    app.time_limit, app.tick_rate = COLUMNS * ROWS + 2, 5
    app.spawn(Player(disc=1), Player(disc=-1))
    app.add_systems(Reset, toss_for_first_move)
    app.add_systems(Update, end_when_over, drop)
    app.add_plugins(
        brain(
            Player,
            sensor=Sensor(see_board, (3, COLUMNS, ROWS)),
            actions={"column": COLUMNS},
            masks={"column": open_columns},
            script=search_two_plies,
            keys={"column": {str(column + 1): column for column in range(COLUMNS)}},
            mouse=click_a_column,
            team="disc",
            on_demand=True,
        )
    )

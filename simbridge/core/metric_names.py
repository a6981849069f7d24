"""Lists the names under which evaluation and training report their own figures. A game's metrics may not take them."""

RESERVED_METRICS = frozenset(
    {
        "acting",
        "against",
        "brains",
        "ci95",
        "cut_short",
        "episodes",
        "loss_rate",
        "mean_length",
        "mean_return",
        "win_rate",
    }
)

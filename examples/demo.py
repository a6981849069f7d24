"""Trains Pong from scratch, then lets you play against the brain. `make demo` runs this."""

import simbridge

print("Training Pong. The first start compiles, which takes about ten seconds more.", flush=True)
result = simbridge.train("pong")
wins = simbridge.evaluate(result, episodes=200)["win_rate"]
print(f"The brain is in {result.run}. It wins {wins:.0%} of its games against the scripted player.", flush=True)
try:
    simbridge.play(result)
except simbridge.NoDisplayError:
    film = result.run / "match.gif"
    simbridge.watch(result, out=film, seconds=20, control={"paddle": f"{result.run},script"})
    print(f"There is no display to play on, so a match against the script is saved as {film}")

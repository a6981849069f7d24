"""Times real windows, frame by frame, on a virtual screen. It needs Xvfb."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

VAULT = Path(__file__).resolve().parents[1] / "examples/vault"
CASES = {
    "`play pong`": (8, lambda simbridge: simbridge.play("pong")),
    "`play arena`": (8, lambda simbridge: simbridge.play("arena")),
    "`play pong --learn`": (45, lambda simbridge: simbridge.play("pong", learn=True, out="run", seed=0)),
    "`watch pong --grid 64`": (8, lambda simbridge: simbridge.watch("pong", grid=64)),
    "`watch arena --grid 64`": (8, lambda simbridge: simbridge.watch("arena", grid=64)),
    "the `vault` example, learning live": (15, lambda _: vault()),
}


def vault():
    sys.path.append(str(VAULT))
    import thieves

    thieves.main(thieves.thieves.live(learn=True).drive)


def measure(case):
    """From one flip of the display to the next. Space is pressed often, so that no banner stays up."""
    import pygame

    import simbridge

    seconds, start = CASES[case]
    flips, flip = [], pygame.display.flip

    def timed_flip():
        flip()
        flips.append(time.perf_counter())
        if flips[-1] - flips[0] > seconds:
            pygame.event.post(pygame.Event(pygame.QUIT))
        if "play" in case and len(flips) % 10 == 1:
            pygame.event.post(pygame.Event(pygame.KEYDOWN, key=pygame.K_SPACE))

    pygame.display.flip = timed_flip
    start(simbridge)
    result = {"frames": np.quantile(1000 * np.diff(flips), [0.5, 0.99]).tolist()}
    if Path("run").exists():
        metrics = simbridge.load_metrics("run")
        wins, times = metrics["eval.paddle.win_rate"], metrics["seconds"]
        first, last, passed = wins[0], wins[np.isfinite(wins)][-1], times[wins > 0.5].min(initial=np.inf)
        result["learning"] = f"Pong's win rate went from {first:.2f} to {last:.2f}, past 0.5 after {passed:.0f} s."
    print(json.dumps(result))


def report(_rounds):
    screen = ["Xvfb", "-displayfd", "1", "-screen", "0", "1440x900x24", "-nolisten", "tcp", "-noreset"]
    print("| Window | Median frame, ms | 99th percentile |\n|---|---|---|")
    with subprocess.Popen(screen, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        variables = os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}", "SDL_AUDIODRIVER": "dummy"}
        notes = []
        try:
            for case in CASES:
                with tempfile.TemporaryDirectory() as folder:
                    output = subprocess.check_output(
                        [sys.executable, __file__, case], cwd=folder, env=variables, text=True
                    )
                result = json.loads(output.splitlines()[-1])
                print(f"| {case} | {result['frames'][0]:.1f} | {result['frames'][1]:.1f} |", flush=True)
                notes += [result["learning"]] if "learning" in result else []
        finally:
            server.terminate()
    print("", *notes, sep="\n")


if __name__ == "__main__":
    measure(sys.argv[1])

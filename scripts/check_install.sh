#!/usr/bin/env bash
# Installs a wheel, or the committed tree by git, into a new environment outside the checkout, and uses it there.
# Usage: check_install.sh wheel|git. It needs xvfb-run.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT

python3 -m venv env
package="git+file://$checkout"
if [[ $1 == wheel ]]; then
  # From a copy, since a build leaves folders in its source.
  mkdir source
  git -C "$checkout" ls-files -z | tar -C "$checkout" --null -T - -c | tar -C source -x
  env/bin/pip wheel --quiet --no-deps ./source
  package=$(echo simbridge-*.whl)
  rm -r source
fi
env/bin/pip install --quiet --no-compile --constraint "$checkout/constraints.txt" "$package"

export SIMBRIDGE_CACHE=$PWD/cache SIMBRIDGE_DATA=$PWD/data SDL_AUDIODRIVER=dummy
env/bin/simbridge train cartpole --out run --json
env/bin/simbridge watch arena --out arena.gif --seconds 3
xvfb-run --auto-servernum env/bin/python - <<'PYTHON'
import importlib.util

import pygame
import simbridge

assert not any(map(importlib.util.find_spec, ["games", "assets"]))
assert simbridge.evaluate("run", episodes=100)["mean_return"] >= 475
assert simbridge.evaluate("arena", episodes=20)["mean_return"] > 40  # the script scores about 22

frames, flip = iter(range(120)), pygame.display.flip


def flip_and_press():
    flip()
    key = pygame.K_ESCAPE if next(frames, None) is None else pygame.K_SPACE
    pygame.event.post(pygame.Event(pygame.KEYDOWN, key=key))


pygame.display.flip = flip_and_press
simbridge.play("arena", record="match.replay")
PYTHON
env/bin/simbridge watch match.replay --out match.png
echo "The $1 install trains, plays and watches."

#!/usr/bin/env bash
# Runs a quick subset of the tests on another Python, in a new environment with everything but torch and the extras.
# Usage: test_on.sh PYTHON
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT

"$1" -m venv env
mkdir source
git -C "$checkout" ls-files -z | tar -C "$checkout" --null -T - -c | tar -C source -x
env/bin/python - >requirements.txt <<'PYTHON'
import tomllib

with open("source/pyproject.toml", "rb") as file:
    print(*(line for line in tomllib.load(file)["project"]["dependencies"] if not line.startswith("torch")), sep="\n")
PYTHON
env/bin/pip install --quiet --constraint source/constraints.txt --requirement requirements.txt pytest pytest-xdist
env/bin/pip install --quiet --no-deps ./source

env/bin/pytest -q -n auto source/tests/{ecs/test_{systems,differential,mistakes},jit/test_reach,training/test_budget}.py

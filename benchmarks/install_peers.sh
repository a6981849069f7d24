#!/usr/bin/env bash
# Installs each peer in a virtual environment of its own, under $PEERS. It needs Linux on x86-64, gcc and g++.
set -euo pipefail
home=${PEERS:-$(cd "$(dirname "$0")" && pwd)/.peers}
mkdir -p "$home" && cd "$home"

sb3() { sb3/bin/pip install -q torch==2.13.0 stable-baselines3==2.9.2; }

# rejax 0.1.3 expects the five-value step of gymnax 0.0.9.
jax() { jax/bin/pip install -q rejax==0.1.3 && jax/bin/pip install -q --no-deps gymnax==0.0.9; }

rltools() { rltools/bin/pip install -q 'rltools[mkl]==2.2.1' gymnasium; }

# PufferLib's own build downloads web assets, so its C games are compiled here with the flags that it uses.
puffer() {
  local py=$home/puffer/bin/python
  $py -m pip install -q torch==2.13.0 'numpy<2' setuptools wheel 'gym<=0.23' 'gymnasium<=0.29.1' \
    'pettingzoo<=1.24.1' psutil nvidia-ml-py rich rich_argparse imageio
  $py -m pip install -q --no-deps 'heavyball<2' opt-einsum pyro-ppl pyro-api tqdm shimmy
  # Only the unpacked source is needed, which --no-clean keeps even where its setup.py fails.
  mkdir -p puffer/src
  NO_OCEAN=1 TMPDIR=$home/puffer/src \
    $py -m pip download -q --no-clean --no-deps --no-build-isolation pufferlib==3.0.0 2>/dev/null || true
  cd puffer/src/pip-download-*/pufferlib_*
  local site raylib=raylib-5.5_linux_amd64 includes
  site=$($py -c 'import site; print(site.getsitepackages()[0])')
  includes=(-I"$site/numpy/core/include" -I"$($py -c 'import sysconfig; print(sysconfig.get_paths()["include"])')")
  for game in cartpole pong breakout; do
    gcc -O2 -flto -shared -fPIC -w -DPLATFORM_DESKTOP "${includes[@]}" -I$raylib/include \
      pufferlib/ocean/$game/binding.c $raylib/lib/libraylib.a -lm -o pufferlib/ocean/$game/binding.so
  done
  g++ -O3 -std=c++20 -shared -fPIC -w "${includes[@]}" -I"$site/torch/include" \
    -I"$site/torch/include/torch/csrc/api/include" pufferlib/extensions/pufferlib.cpp \
    -L"$site/torch/lib" -Wl,-rpath,"$site/torch/lib" -ltorch -ltorch_cpu -lc10 -ltorch_python -o pufferlib/_C.so
  pwd >"$site/pufferlib.pth"
  cd "$home"
}

[[ $# -gt 0 ]] || set -- sb3 jax rltools puffer
for peer in "$@"; do
  [[ -e $peer/ready ]] && continue
  python3 -m venv "$peer"
  "$peer"
  touch "$peer/ready"
done

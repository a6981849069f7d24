import importlib.util
import os
import subprocess
import sys

import pytest
from projects import unload_files_under

os.environ["PYGAME_HIDE_SUPPORT_PROMPT"] = "1"

OPTIONAL = "torch av matplotlib mpe2 onnxruntime onnxscript optuna pettingzoo stable_baselines3 tensorboard"
ABSENT = [name for name in OPTIONAL.split() if importlib.util.find_spec(name) is None]


def skip_for_an_absent_package(report):
    """Not every package has a build for every Python. `make test` installs them all, and so skips nothing here."""
    for name in ABSENT if report.failed else ():
        if any(words in str(report.longrepr) for words in (f"No module named '{name}'", f"needs the package {name}")):
            report.outcome, report.longrepr = "skipped", (str(report.fspath), 0, f"needs {name}")
            break
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skip_for_an_absent_package((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skip_for_an_absent_package((yield))


@pytest.fixture(scope="session", autouse=True)
def private_folders(request, tmp_path_factory):
    """Tests keep their compiled code beside pytest's own cache, and never touch the user's."""
    os.environ["SIMBRIDGE_CACHE"] = str(request.config.cache.mkdir("compiled"))
    os.environ["SIMBRIDGE_DATA"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(params=[False, True], ids=["compiled", "debug"])
def debug(request):
    return request.param


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in the test's folder, with no display."""

    def run(*arguments, check=True, **variables):
        inherited = {k: v for k, v in os.environ.items() if "DISPLAY" not in k and not k.startswith("SDL_")}
        if sys.platform != "linux":  # where a display cannot be taken away
            inherited["SDL_VIDEODRIVER"] = "dummy"
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=inherited | variables,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def cli(python):
    return lambda *arguments, **options: python("-m", "simbridge", *arguments, **options)


@pytest.fixture
def in_a_project(tmp_path, monkeypatch):
    """Works in an empty folder, and afterwards forgets all that was imported from it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    unload_files_under(tmp_path)

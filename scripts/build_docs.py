"""Builds the manual and the API reference into build/manual/site, and fails if either is broken or incomplete."""

import importlib
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "manual"
PUBLIC_MODULES = ["simbridge", "simbridge.nn", "simbridge.rl", "simbridge.testing"]


def copy_sources() -> None:
    """Copies the pages and the files that they link to, in the repository's own layout, so that every link holds."""
    shutil.rmtree(BUILD, ignore_errors=True)
    for folder in "docs", "simbridge", "games", "examples":
        shutil.copytree(ROOT / folder, BUILD / "source" / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for page in ROOT.glob("*.md"):
        shutil.copy(page, BUILD / "source")
    shutil.copy(ROOT / "zensical.toml", BUILD)


def omissions() -> Iterator[str]:
    """Yields a complaint for each page, public name or docstring that the manual lacks."""
    navigation, listed = (ROOT / "zensical.toml").read_text("utf-8"), []
    for page in sorted(ROOT.glob("docs/**/*.md")):
        if f'"{(name := page.relative_to(ROOT).as_posix())}"' not in navigation:
            yield f"{name} is not in the nav of zensical.toml."
        listed += re.findall(r"^::: (\S+)", page.read_text("utf-8"), re.MULTILINE)

    extensions = griffe.load_extensions("griffe_inherited_docstrings")
    package = griffe.load("simbridge", search_paths=[ROOT], extensions=extensions).modules_collection
    entries = {package[name].canonical_path for name in listed}
    for module in PUBLIC_MODULES:
        for name in importlib.import_module(module).__all__:
            if package[path := f"{module}.{name}"].canonical_path not in entries and path not in PUBLIC_MODULES:
                yield f"{path} is on no page of docs/reference."
    yield from (f"{path} has no docstring." for path in undocumented(package["simbridge"]))


def undocumented(entry: griffe.Object) -> Iterator[str]:
    """Yields the path of each public class, function, method and property in a module or class that has no docstring.

    An override has its base's. numba's classes are not read, so the methods of those that extend them are let off.
    """
    if (entry.is_class or entry.is_function or "property" in entry.labels) and not entry.has_docstring:
        yield entry.path
    if not (entry.is_class and any(base.canonical_path.startswith("numba.") for base in entry.bases)):
        for name, member in entry.members.items():
            if not (name.startswith("_") or member.is_alias):
                yield from undocumented(member)


def build() -> Iterator[str]:
    """Runs Zensical, and yields its report if it failed or warned."""
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    result = subprocess.run(command, cwd=BUILD, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8")
    # Strict mode does not count the docstring parser's warnings, such as for an argument that does not exist.
    if result.returncode or re.search(r"^(griffe|mkdocstrings)", result.stdout, re.MULTILINE):
        yield result.stdout


if __name__ == "__main__":
    copy_sources()
    if problems := [*build()] or dict.fromkeys(omissions()):
        sys.exit("\n".join(problems))
    print(f"The manual is at {BUILD / 'site' / 'index.html'}")

"""Makes a user's file import the modules of its own project, and not those of a copy that was loaded earlier."""

import sys
import sysconfig
from pathlib import Path

_roots: set[Path] = set()


def package_of(file: Path) -> tuple[Path, str]:
    """Returns the folder from which a file is imported, and its dotted name from there."""
    root, parts = file.parent, [file.stem] * (file.stem != "__init__")
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    return root, ".".join(parts)


def is_installed(path: Path) -> bool:
    """Returns whether a path lies in the standard library or among the installed packages."""
    in_the_standard_library = path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return in_the_standard_library or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def prefer(root: Path, file: Path) -> None:
    """Puts the folder on the import path ahead of other projects, and unloads their modules that it has too."""
    folders, relative = [Path(entry).resolve() for entry in sys.path], file.relative_to(root)
    others = [
        folder
        for folder in folders
        if folder not in (root, file.parent, package_of(file)[0])
        and not is_installed(folder)
        and (folder in _roots or (folder / relative).is_file())
    ]
    place = folders.index(others[0]) if others else len(folders)
    if str(root) not in sys.path[:place]:  # in full, since a worker process may start in another folder
        sys.path.insert(place, str(root))
    _roots.add(root)
    for name, module in list(sys.modules.items()) if others else ():
        top = name.partition(".")[0]
        if top not in ("__main__", "simbridge") and ((root / f"{top}.py").is_file() or (root / top).is_dir()):
            origin = Path(getattr(module, "__file__", None) or root).resolve()
            if any(origin == other / f"{top}.py" or origin.is_relative_to(other / top) for other in others):
                del sys.modules[name]

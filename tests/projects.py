"""Helps tests that write a user's files and import them."""

import sys


def unload_files_under(folder):
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]

"""Leads an editable install that names the checkout to the staged copy of it."""

import os
import sys


def lead_to_copy(checkout_hex: str, copy_hex: str) -> None:
    """Moves the import paths, and then loads the module that this one hides."""
    checkout, copy = (os.fsdecode(bytes.fromhex(path)) for path in (checkout_hex, copy_hex))

    def moved(path: str) -> str:
        # An install may name the checkout through a link.
        for name in (path, os.path.realpath(path)):
            if (name + "/").startswith(checkout + "/"):
                return copy + name[len(checkout) :]
        return path

    here = os.path.dirname(__file__)
    sys.path[:] = [moved(path) for path in sys.path if path != here]
    # For a project without a src folder, setuptools installs a finder with these tables.
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            files, folders = getattr(module, "MAPPING", {}), getattr(module, "NAMESPACES", {})
            files.update({package: moved(path) for package, path in files.items()})
            folders.update({package: [moved(path) for path in paths] for package, paths in folders.items()})
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours

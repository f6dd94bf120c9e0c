"""A sandbox on a private copy, for frameworks that start many."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from . import aio
from ._config import Config


@asynccontextmanager
async def private_sandbox(config: Config, *, keep: bool) -> AsyncIterator[aio.Sandbox]:
    """A copy of the config's workspace, or of an empty folder. Stockade removes it, so Python never walks what a command made.

    With `keep`, the copy of a workspace is kept for `stockade diff`.
    """
    empty = None if config.get("workspace") else tempfile.mkdtemp(prefix="stockade-")
    try:
        private: Config = {**config, "staged": True, "workspace": empty or config["workspace"]}
        box = await aio.Sandbox(**private)
        try:
            yield box
        finally:
            await box.close(discard=bool(empty) or not keep)
    finally:
        if empty:
            os.rmdir(empty)

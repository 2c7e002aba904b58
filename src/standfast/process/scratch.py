"""A temporary folder that cannot outlive this process."""

import shutil
import tempfile
from pathlib import Path
from typing import Self

from standfast.process.keeper import Keeper, shell_keeper
from standfast.support.errors import StandfastError

# A process that was just killed can still finish creating a file, so there is a second try.
_REMOVE = 'rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }'


class ScratchFolder:
    """A new folder, private to this user, that is removed by `remove` or when this process dies."""

    def __init__(self, prefix: str = "standfast-", *, parent: Path | None = None) -> None:
        try:
            self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
        except OSError as error:
            raise StandfastError(f"Cannot create a temporary folder: {error}") from error
        try:
            self._keeper = Keeper(shell_keeper(_REMOVE, str(self.path)))
        except BaseException:
            self.path.rmdir()
            raise

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._keeper.dismiss()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

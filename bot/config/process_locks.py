"""File locks in the data folder, which keep processes apart.

No two processes may run the same account's turns, and none may run during a restore or an erasure.
"""

from contextlib import ExitStack
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from bot.config.base import StartError
from storage.files import owner_only

_REPLICA_WAIT_SECONDS = 5


def lock_server(stack: ExitStack, data_dir: Path) -> None:
    """Take the lock of a server on SQLite, which keeps every other server and replica from starting."""
    if not (_try_lock(stack, data_dir, "serve") and _try_lock_all(stack, data_dir, "replica")):
        raise StartError(f"another `threadhand serve` is using {data_dir}; stop it, or set another data_dir")


def lock_replica(stack: ExitStack, data_dir: Path) -> int:
    """Lock the first free replica number, and return that number.

    Replicas run side by side, but not beside a process that holds the server's lock.
    """
    with ExitStack() as while_choosing:
        if not _try_lock(while_choosing, data_dir, "serve", _REPLICA_WAIT_SECONDS):
            raise StartError(
                f"a server on SQLite, a restore or an erasure is using {data_dir}; wait until it has ended"
            )
        return next(number for number in count(1) if _try_lock(stack, data_dir, f"replica{number}"))


def lock_terminal(stack: ExitStack, data_dir: Path) -> str:
    """Lock and return the first free terminal account, so that several chats can run side by side."""
    accounts = (f"terminal{number}" for number in count(1))
    return next(account for account in accounts if _try_lock(stack, data_dir, account))


def lock_everything(stack: ExitStack, data_dir: Path) -> None:
    """Take every lock, for work during which no turn may run."""
    if not (_try_lock(stack, data_dir, "serve") and _try_lock_all(stack, data_dir, "replica")):
        raise StartError(f"`threadhand serve` is using {data_dir}; stop it first")
    if not _try_lock_all(stack, data_dir, "terminal"):
        raise StartError(f"`threadhand chat` is using {data_dir}; stop it first")


def files_lock(data_dir: Path) -> FileLock:
    """Return the lock that keeps stored files from being deleted while a backup still has to copy them."""
    return owner_only.lock(data_dir / "files.lock")


def _try_lock_all(stack: ExitStack, data_dir: Path, kind: str) -> bool:
    return all(_try_lock(stack, data_dir, file.stem) for file in data_dir.glob(f"{kind}*.lock"))


def _try_lock(stack: ExitStack, data_dir: Path, name: str, seconds: float = 0) -> bool:
    try:
        stack.enter_context(owner_only.lock(data_dir / f"{name}.lock", timeout=seconds))
    except Timeout:
        return False
    return True

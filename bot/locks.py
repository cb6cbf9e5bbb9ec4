"""Keeps two processes from running the same account's turns, and any from running while the data is worked on."""

from contextlib import ExitStack
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from bot.config import StartError
from storage import private

_DOOR_SECONDS = 5


def lock_server(stack: ExitStack, data_dir: Path) -> None:
    """Shuts out every other server and replica."""
    if not (_try(stack, data_dir, "serve") and _try_all(stack, data_dir, "replica")):
        raise StartError(f"another `threadhand serve` is using {data_dir}; stop it, or set another data_dir")


def lock_replica(stack: ExitStack, data_dir: Path) -> int:
    """Take the first number that is free. Replicas run side by side, but not beside what `lock_server` guards."""
    with ExitStack() as door:
        if not _try(door, data_dir, "serve", _DOOR_SECONDS):
            raise StartError(
                f"a server on SQLite, a restore or an erasure is using {data_dir}; wait until it has ended"
            )
        return next(number for number in count(1) if _try(stack, data_dir, f"replica{number}"))


def lock_terminal(stack: ExitStack, data_dir: Path) -> str:
    """Take the first terminal account that is free, so that chats can run side by side."""
    return next(account for number in count(1) if _try(stack, data_dir, account := f"terminal{number}"))


def lock_everything(stack: ExitStack, data_dir: Path) -> None:
    """For work beside which no turn may run."""
    if not (_try(stack, data_dir, "serve") and _try_all(stack, data_dir, "replica")):
        raise StartError(f"`threadhand serve` is using {data_dir}; stop it first")
    if not _try_all(stack, data_dir, "terminal"):
        raise StartError(f"`threadhand chat` is using {data_dir}; stop it first")


def files_lock(data_dir: Path) -> FileLock:
    """Keeps files from being deleted under a backup whose rows still name them."""
    return private.lock(data_dir / "files.lock")


def _try_all(stack: ExitStack, data_dir: Path, kind: str) -> bool:
    return all(_try(stack, data_dir, each.stem) for each in data_dir.glob(f"{kind}*.lock"))


def _try(stack: ExitStack, data_dir: Path, name: str, seconds: float = 0) -> bool:
    try:
        stack.enter_context(private.lock(data_dir / f"{name}.lock", timeout=seconds))
    except Timeout:
        return False
    return True

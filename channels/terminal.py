"""The terminal channel: a conversation with one person, interactively or over a pipe."""

import asyncio
import os
import re
import secrets
import shutil
import sys
import textwrap
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Protocol

from prompt_toolkit import PromptSession
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.patch_stdout import patch_stdout
from rich.console import Console
from rich.markdown import Markdown
from rich.panel import Panel

from channels.base import ChannelLimits, Inbound, Inbox, PlainChannel, Post
from channels.formatting.maths.unicode_text import text_with_unicode_maths

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Screen(Protocol):
    """Reads the person's lines, and shows the bot's posts."""

    def lines(self) -> AsyncIterator[str]: ...

    def show(self, post: Post, text: str) -> None: ...


class _InteractiveScreen:
    """The screen for a real terminal. A draft grows just above the input line, and is printed for good once final."""

    def __init__(self) -> None:
        self._draft: StyleAndTextTuples = []
        self._session: PromptSession[str] = PromptSession(lambda: [*self._draft, ("bold", "> ")], erase_when_done=True)

    async def lines(self) -> AsyncIterator[str]:
        with patch_stdout(raw=True), suppress(EOFError, KeyboardInterrupt):
            while True:
                line = await self._session.prompt_async(handle_sigint=False)
                self._console().print(f"> {line}\n", style="bold", markup=False)
                yield line

    def show(self, post: Post, text: str) -> None:
        if post.draft:
            width, height = shutil.get_terminal_size()
            rows = [row for line in text.split("\n") for row in textwrap.wrap(line, width - 1) or [""]]
            status = "\n".join([*map(str, post.progress), post.footer])
            visible_rows = rows[-max(height - 6 - len(post.progress), 1) :]
            self._draft = [("", "\n".join(visible_rows)), ("ansibrightblack", f"\n{status}\n\n")]
        else:
            self._draft = [] if post.kind == "reply" else self._draft
            console = self._console()
            body = Markdown(text, hyperlinks=False)
            if text:
                console.print(Panel(body, border_style="yellow") if post.prompt_id else body)
            console.print(post.footer + "\n" * bool(post.footer), style="dim", markup=False)
        self._session.app.invalidate()

    def _console(self) -> Console:
        return Console(force_terminal=True, highlight=False)


class _PipedScreen:
    """The screen for a pipe. It only ever appends, so that another program can read along."""

    def __init__(self) -> None:
        self._printed: dict[str, str] = {}

    async def lines(self) -> AsyncIterator[str]:
        loop = asyncio.get_running_loop()
        queue: asyncio.Queue[bytes] = asyncio.Queue()

        def read() -> None:
            # The thread opens its own unbuffered file, because a thread blocked in sys.stdin would hold up the exit.
            with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin, suppress(RuntimeError):
                for line in stdin:
                    loop.call_soon_threadsafe(queue.put_nowait, line)
                loop.call_soon_threadsafe(queue.put_nowait, b"")

        threading.Thread(target=read, name="stdin", daemon=True).start()
        while line := await queue.get():
            yield line.decode("utf-8-sig", errors="replace")

    def show(self, post: Post, text: str) -> None:
        printed = self._printed.pop(post.marker, "")
        if post.draft and text == "…":
            text = printed
        new = text.removeprefix(printed) if text.startswith(printed) else f"\n[written again]\n{text}"
        if post.draft:
            self._printed[post.marker] = text
        else:
            new += f"\n[{post.footer}]\n\n" if post.footer else "\n\n"
        try:
            print(new, end="", flush=True)
        except BrokenPipeError:
            # The reader has closed the pipe, as `head` does. The turn still runs to its end.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class TerminalChannel(PlainChannel):
    """The channel of `threadhand chat`. It sets `closed` when the input ends."""

    allowance = ChannelLimits(draft_seconds=0.05)

    def __init__(self, account: str, user: str, inbox: Inbox) -> None:
        super().__init__(account, inbox, {})
        self.interactive = sys.stdin.isatty() and sys.stdout.isatty()
        self.closed = asyncio.Event()
        self._person = f"terminal:{user}"
        self._screen: _Screen = _InteractiveScreen() if self.interactive else _PipedScreen()

    async def run(self) -> None:
        async for line in self._screen.lines():
            if text := line.strip():
                message = Inbound(
                    place=self._person,
                    thread="",
                    message=secrets.token_hex(8),
                    sender=self._person,
                    text=text,
                    direct=True,
                )
                await self.inbox.accept([message])
        self.closed.set()

    async def create(self, post: Post) -> str:
        text = (
            f"{post.text} is stored as `{post.file.path}`"
            if post.file
            else text_with_unicode_maths(post, growing=post.draft)
        )
        self._screen.show(post, _CONTROL_CHARACTERS.sub("", text))
        return post.marker

    async def edit(self, ref: str, post: Post) -> None:
        # Only a prompt's footer ever changes.
        text = "" if post.kind in ("prompt", "question") else text_with_unicode_maths(post, growing=post.draft)
        self._screen.show(post, _CONTROL_CHARACTERS.sub("", text))

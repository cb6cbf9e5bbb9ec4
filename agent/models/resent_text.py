"""Removes text that a server sends a second time."""

LEAST_RESENT_CHARS = 8
"""A shorter piece that equals all the text before it may well be the model's own repetition."""


class ResentText:
    """Takes the pieces of an answer's text, and gives the part of each that is new.

    A server may end with the whole text again, replay the stream after its end, or send all the text so far each time.
    """

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._size = 0
        self._growing: list[str] | None = []
        """The pieces so far, for as long as each has begun with the one before."""
        self._cumulative = False
        self._ended = False
        self._replayed = ""

    def add(self, piece: str, *, whole: bool = False, last: bool = False) -> str:
        """`whole` is for a piece that claims to be the whole message. A `last` piece comes with a finish reason."""
        if whole and self._size and piece.lstrip().startswith(self._text.strip()):
            self._growing, self._replayed = None, ""
            return self._keep(piece.lstrip()[len(self._text.lstrip()) :])
        if self._growing is not None:
            if not self._growing or self._grows(piece, self._growing[-1]):
                return self._add_growing(piece, self._growing)
            released = self._release()
            return released + self.add(piece, last=last)
        if self._ended:
            replayed, self._replayed = self._replayed + piece, ""
            if not self._text.startswith(replayed):
                return self._keep(replayed)
            self._replayed = "" if len(replayed) == self._size else replayed
            return ""
        repeats_all = len(piece) == self._size >= LEAST_RESENT_CHARS and piece == self._text
        return "" if repeats_all and (last or len(set(self._pieces)) > 1) else self._keep(piece)

    def end_message(self) -> None:
        """The server has said that the answer is finished. Some say so after each piece, so more may still come."""
        self._ended = True

    def finish(self) -> str:
        """The text that was held back, and has not turned out to be a repetition."""
        return self._release() + self._keep(self._replayed)

    @property
    def _text(self) -> str:
        return "".join(self._pieces)

    def _grows(self, piece: str, before: str) -> bool:
        return piece.startswith(before) and (self._cumulative or piece != before)

    def _add_growing(self, piece: str, growing: list[str]) -> str:
        """Three growing pieces show that each holds all the text. The second is held back until that is known."""
        growing.append(piece)
        self._cumulative |= len(growing) >= 3 and len(set(piece)) >= 3
        if self._cumulative:
            del growing[:-1]
        return self._keep(piece[self._size :]) if len(growing) == 1 else ""

    def _release(self) -> str:
        held, self._growing = (self._growing or [])[1:], None
        return "".join(map(self._keep, held))

    def _keep(self, text: str) -> str:
        if text:
            self._pieces.append(text)
            self._size += len(text)
        return text

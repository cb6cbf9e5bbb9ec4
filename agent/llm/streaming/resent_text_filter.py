"""Removes text that a server sends a second time."""

MIN_RESENT_CHARS = 8
"""A shorter piece that equals all the text before it may well be the model's own repetition."""


class ResentTextFilter:
    """Takes the pieces of an answer's text, and returns the part of each that is new.

    Servers resend text in three ways: they end with the whole text again, they replay the stream after its end, or
    they are cumulative, and send all the text so far in every piece.
    """

    def __init__(self) -> None:
        self._accepted: list[str] = []
        self._accepted_size = 0
        self._growing_pieces: list[str] | None = []
        """The first pieces, for as long as each has begun with the one before. None once a piece has not."""
        self._is_cumulative = False
        self._message_ended = False
        self._possible_replay = ""
        """Text after the message's end that is held back, because so far it equals the start of the answer."""

    def add(self, piece: str, *, whole: bool = False, last: bool = False) -> str:
        """Return the new text, which may be empty or may include text that was held back.

        `whole` is for a piece that claims to be the whole message. A `last` piece comes with a finish reason.
        """
        if whole and self._accepted_size and piece.lstrip().startswith(self._text.strip()):
            self._growing_pieces = None
            self._possible_replay = ""
            return self._accept(piece.lstrip()[len(self._text.lstrip()) :])
        if self._growing_pieces is not None:
            if not self._growing_pieces or self._extends(piece, self._growing_pieces[-1]):
                return self._add_growing_piece(piece, self._growing_pieces)
            released = self._release_growing_pieces()
            return released + self.add(piece, last=last)
        if self._message_ended:
            return self._add_after_end(piece)
        repeats_all = len(piece) == self._accepted_size >= MIN_RESENT_CHARS and piece == self._text
        if repeats_all and (last or len(set(self._accepted)) > 1):
            return ""
        return self._accept(piece)

    def end_message(self) -> None:
        """Note that the server has finished the answer. Some say so after each piece, so more text may still come."""
        self._message_ended = True

    def finish(self) -> str:
        """Return the text that was held back, and has not turned out to be a repetition."""
        return self._release_growing_pieces() + self._accept(self._possible_replay)

    @property
    def _text(self) -> str:
        return "".join(self._accepted)

    def _extends(self, piece: str, previous: str) -> bool:
        return piece.startswith(previous) and (self._is_cumulative or piece != previous)

    def _add_growing_piece(self, piece: str, growing: list[str]) -> str:
        """Three growing pieces show that the server is cumulative. The second is held back until that is known."""
        growing.append(piece)
        if len(growing) >= 3 and len(set(piece)) >= 3:
            self._is_cumulative = True
        if self._is_cumulative:
            del growing[:-1]
        return self._accept(piece[self._accepted_size :]) if len(growing) == 1 else ""

    def _release_growing_pieces(self) -> str:
        held_back = (self._growing_pieces or [])[1:]
        self._growing_pieces = None
        return "".join(map(self._accept, held_back))

    def _add_after_end(self, piece: str) -> str:
        text = self._possible_replay + piece
        self._possible_replay = ""
        if not self._text.startswith(text):
            return self._accept(text)
        if len(text) < self._accepted_size:
            self._possible_replay = text
        return ""

    def _accept(self, text: str) -> str:
        if text:
            self._accepted.append(text)
            self._accepted_size += len(text)
        return text

"""A buffer of bounded size for a program's output."""

END_BYTES = 250_000
"""How many bytes are kept of the start, and again of the end."""


class OutputCapture:
    """Collects output of any length, and keeps only its start and its end."""

    def __init__(self) -> None:
        self.size = 0
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = END_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:][-END_BYTES:]
        del self._tail[:-END_BYTES]

    @property
    def dropped_bytes(self) -> int:
        return self.size - len(self._head) - len(self._tail)

    @property
    def head_and_tail(self) -> tuple[str, str]:
        return self._head.decode(errors="replace"), self._tail.decode(errors="replace")

    @property
    def text(self) -> str:
        """The kept output, with a notice where bytes were dropped."""
        if self.dropped_bytes:
            return gap_notice(self.dropped_bytes).join(self.head_and_tail)
        return (self._head + self._tail).decode(errors="replace")


def gap_notice(dropped_bytes: int) -> str:
    return f"\n[… {dropped_bytes:,} bytes were dropped …]\n"

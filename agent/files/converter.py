"""A program that turns a PDF into text, or an image into one that models take.

It runs in a process of its own, because a file from a stranger can make either library use any time and memory.
The result goes to standard output. Status 3 means that the output is why there is none.
"""

import io
import logging
import resource
import sys
from contextlib import suppress

MAX_MEMORY = 2**30 * 2
MAX_PAGES = 500
LONGEST_SIDE = 1568
UNREADABLE = 3
_LARGEST_PNG = 1_500_000


class Unreadable(Exception):
    pass


def pdf(path: str) -> bytes:
    import pypdf

    reader = pypdf.PdfReader(path)
    if reader.is_encrypted and not reader.decrypt(""):
        raise Unreadable("the PDF needs a password")
    pages = [page.extract_text().strip() for page in reader.pages[:MAX_PAGES]]
    if not any(pages):
        raise Unreadable("the PDF has no text, so it may be a scan")
    text = "\n\n".join(f"[Page {number}]\n{page or '(no text)'}" for number, page in enumerate(pages, 1))
    if len(reader.pages) > MAX_PAGES:
        text = f"[Only the first {MAX_PAGES} of {len(reader.pages)} pages were read.]\n\n{text}"
    return text.encode(errors="replace")


def image(path: str) -> bytes:
    from PIL import Image, ImageOps

    with Image.open(path, formats=["PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP"]) as original:
        original.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        upright = ImageOps.exif_transpose(original).convert("RGBA")
        flat = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
        # Screenshots stay sharp. Either way the metadata, with any location in it, is left behind.
        if original.format != "JPEG":
            flat.save(lossless := io.BytesIO(), "PNG")
            if lossless.tell() <= _LARGEST_PNG:
                return lossless.getvalue()
        flat.save(lossy := io.BytesIO(), "JPEG", quality=85)
        return lossy.getvalue()


def main(kind: str, path: str, seconds: str) -> int:
    logging.disable()
    with suppress(ValueError, OSError):
        # The bot ends it in time too, unless the bot itself was killed.
        resource.setrlimit(resource.RLIMIT_CPU, (int(seconds), int(seconds)))
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    try:
        sys.stdout.buffer.write(pdf(path) if kind == "PDF" else image(path))
    except Exception as error:
        sys.stdout.write(str(error) if isinstance(error, Unreadable) else f"the {kind} is damaged, or too complex")
        return UNREADABLE
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

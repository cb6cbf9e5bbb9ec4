"""Converts a PDF or a web page to text, and an image to a size and format that models accept.

The input is untrusted, so `FileReader` runs this module in a child process.
"""

import io
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pypdf import PdfReader

MAX_PAGES = 500
LONGEST_SIDE = 1568
"""The most pixels that a converted image has in either direction."""
_MAX_PNG_BYTES = 1_500_000


class UnreadableFileError(Exception):
    """A file has no content that can be read. The message is a clause that people may see."""


def work(stdin: bytes, kind: str, source: str) -> bytes | str:
    """Convert one file, or return the reason why that is not possible. This is the child process's entry point.

    For the kind "page", `stdin` is the HTML and `source` is its URL. For "PDF" and "image", `source` is a path.
    """
    try:
        if kind == "page":
            return _convert_page(stdin.decode(), source)
        return _convert_pdf(source) if kind == "PDF" else _convert_image(source)
    except UnreadableFileError as error:
        return str(error)
    except Exception:
        return f"the {kind} is damaged, or too complex"


def open_pdf(source: str | io.BytesIO) -> "PdfReader":
    """Open a PDF. Raises `UnreadableFileError` if it needs a password."""
    import pypdf

    reader = pypdf.PdfReader(source)
    if reader.is_encrypted and not reader.decrypt(""):
        raise UnreadableFileError("the PDF needs a password")
    return reader


def extract_page_texts(reader: "PdfReader", max_pages: int) -> list[str]:
    """Return the text of each page. Raises `UnreadableFileError` if no page has any."""
    # With the default width of a space, the tight lines of TeX lose their spaces.
    pages = [page.extract_text(space_width=100).strip() for page in reader.pages[:max_pages]]
    if not any(pages):
        raise UnreadableFileError("the PDF has no text, so it may be a scan")
    return pages


def media_type_of(picture: bytes) -> str:
    """Return the media type of an image that this module has converted."""
    return "image/png" if picture.startswith(b"\x89PNG") else "image/jpeg"


def _convert_pdf(path: str) -> bytes:
    reader = open_pdf(path)
    pages = extract_page_texts(reader, MAX_PAGES)
    text = "\n\n".join(f"[Page {number}]\n{page or '(no text)'}" for number, page in enumerate(pages, 1))
    if len(reader.pages) > MAX_PAGES:
        text = f"[Only the first {MAX_PAGES} of {len(reader.pages)} pages were read.]\n\n{text}"
    return text.encode(errors="replace")


def _convert_image(path: str) -> bytes:
    """Return an upright, opaque PNG or JPEG without the metadata, which may include a location."""
    from PIL import Image, ImageFile, ImageOps

    # This is on only for the header, so that a wrong checksum on a colour profile is ignored, as a browser does.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    with Image.open(path, formats=["PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP"]) as original:
        ImageFile.LOAD_TRUNCATED_IMAGES = False
        original.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        upright = ImageOps.exif_transpose(original).convert("RGBA")
        opaque = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
        if original.format != "JPEG":  # A PNG keeps screenshots sharp.
            png = io.BytesIO()
            opaque.save(png, "PNG")
            if png.tell() <= _MAX_PNG_BYTES:
                return png.getvalue()
        jpeg = io.BytesIO()
        opaque.save(jpeg, "JPEG", quality=85)
        return jpeg.getvalue()


def _convert_page(html: str, url: str) -> bytes:
    """Return the page's main content as Markdown, or else all of its text."""
    import trafilatura

    main_content = trafilatura.extract(html, url, output_format="markdown", include_links=True, favor_recall=True)
    text = main_content or trafilatura.html2txt(html)
    if not text:
        raise UnreadableFileError("the page has no text, so it may need JavaScript")
    tree = trafilatura.load_html(html)
    title = " ".join((tree.findtext(".//title") or "").split()) if tree is not None else ""
    if title and title not in text[:300]:
        text = f"# {title}\n\n{text}"
    return text.encode(errors="replace")

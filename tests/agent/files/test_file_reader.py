"""What a model gets of a file."""

import codecs
import io
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pypdf import PdfWriter

from agent.files.file_reader import FileReader
from agent.files.names import safe_name
from agent.files.text_decoder import PIECE_BYTES, decode_text
from storage.files.blobs import BlobStore
from storage.records import StoredFile
from tests.support.sample_files import image, pdf

CSV = "name;price\n“Zoë”;3,50 €\n"


@pytest.fixture
def read(tmp_path):
    blobs = BlobStore(tmp_path / "files")

    async def read(data):
        return await FileReader(blobs).read(StoredFile("any.bin", blob=blobs.put(data)))

    read.blobs = blobs
    return read


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_text_reads_the_same_however_it_was_saved(encoding, line_end):
    assert decode_text(CSV.replace("\n", line_end).encode(encoding)) == CSV


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ("né 東京\n".encode() + "café\n".encode("cp1252"), "né 東京\ncafé\n"),
        (codecs.BOM_UTF16_BE + "東京".encode("utf-16-be"), "東京"),
        ("Привет, мир\n".encode("utf-16-le"), "Привет, мир\n"),
        (b"\x1b[31mred\x1b[0m\n\0\0\0", "\x1b[31mred\x1b[0m\n"),
        (b"", ""),
        (b"a,b\nZo\0e,1\n", "a,b\nZo\ufffde,1\n"),
        (b"PK\x03\x04" + bytes(range(256)), None),
        (b"\x7fELF\x02\x01\x01" + bytes(100) + b"\x03\x00>\x00\x01", None),
    ],
)
def test_odd_text_is_text_and_a_binary_is_not(data, text):
    assert decode_text(data) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize(("tail", "read_as"), [("é€\r\r\nb\r", "é€\nb\n"), ("\0b\r\0\x1a\0", "\ufffdb\n")])
def test_a_large_text_reads_the_same_wherever_its_pieces_end(encoding, tail, read_as):
    for short in range(10):
        lead = "a" * (PIECE_BYTES - short)
        assert decode_text((lead + tail).encode(encoding)) == lead + read_as
    assert decode_text((lead + "\0" * 3 * PIECE_BYTES).encode(encoding)) == lead


@given(st.text(st.characters() | st.sampled_from("./\\\0\n\u202e")))
def test_a_name_is_one_visible_path_segment(name):
    safe = safe_name(name)
    assert safe.isprintable() and 0 < len(safe) <= 120 and not safe.startswith(".") and not {*"/\\"} & {*safe}


async def test_a_pdf_is_read_page_by_page(read):
    assert (await read(pdf("First page", "Café"))).excerpt == "[Page 1]\nFirst page\n\n[Page 2]\nCafé"


def locked(password):
    writer = PdfWriter(clone_from=io.BytesIO(pdf("Secret")))
    writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(out := io.BytesIO())
    return out.getvalue()


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (lambda: locked("pw"), "the PDF needs a password"),
        (lambda: locked(""), ""),
        (lambda: pdf(""), "the PDF has no text, so it may be a scan"),
        (lambda: pdf("Cut")[:200], "the PDF is damaged, or too complex"),
        (lambda: image("PNG")[:40], "the image is damaged, or too complex"),
    ],
)
async def test_what_can_not_be_read_says_why(read, data, problem):
    assert (await read(data())).problem == problem


async def test_a_conversion_that_takes_too_long_is_ended(read, monkeypatch):
    monkeypatch.setattr("agent.files.file_reader.CONVERT_SECONDS", 0)
    assert "took over" in (await read(pdf("Slow"))).problem


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
async def test_an_image_becomes_one_that_models_take(read, kind):
    file = await read(image(kind, (3000, 1500)))
    with Image.open(read.blobs.path(file.picture)) as picture:
        assert picture.size == (1568, 784) and picture.format in ("PNG", "JPEG")


async def test_a_photo_is_turned_upright_and_loses_its_metadata(read):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "A phone"
    file = await read(image("JPEG", (40, 20), exif=exif))
    with Image.open(read.blobs.path(file.picture)) as picture:
        assert picture.size == (20, 40) and not picture.getexif()


def test_a_sweep_removes_old_partial_downloads_alone(tmp_path):
    blobs = BlobStore(tmp_path)
    kept = blobs.put(b"kept")
    for name, age in (("partial-old", 10), ("partial-new", 30)):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (age, age))
    blobs.remove_partial_uploads(before=20)
    assert {path.name for path in tmp_path.iterdir()} == {kept, "partial-new"}

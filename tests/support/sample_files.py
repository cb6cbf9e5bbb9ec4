"""Small files, made on the spot."""

import io

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def image(kind="PNG", size=(8, 8), **options):
    Image.new("RGB", size, "teal").save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def pdf(*pages):
    def named(**entries):
        return DictionaryObject(
            {NameObject(f"/{k}"): NameObject(f"/{v}") if isinstance(v, str) else v for k, v in entries.items()}
        )

    font = named(Type="Font", Subtype="Type1", BaseFont="Helvetica", Encoding="WinAnsiEncoding")
    writer = PdfWriter()
    for text in pages:
        page, content = writer.add_blank_page(200, 100), DecodedStreamObject()
        content.set_data(f"BT /F1 12 Tf 10 50 Td ({text}) Tj ET".encode("cp1252"))
        page[NameObject("/Resources")] = named(Font=named(F1=font))
        page.replace_contents(content)
    writer.write(out := io.BytesIO())
    return out.getvalue()

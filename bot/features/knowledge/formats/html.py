"""Parses an HTML page. It keeps the page's own anchors, and drops navigation and other furniture."""

import re

from lxml import etree, html

from agent.files.converter_child import UnreadableFileError
from bot.features.knowledge.chunker import DocumentHeading, DocumentParts

_HEADING_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_BLOCK_TAG = re.compile("p|div|section|article|blockquote|pre|[uod]l|table|figure|details|summary|hr")
_PREFIX_BY_TAG = {"li": "\n- ", "tr": "\n", "br": "\n", "dt": "\n", "dd": "\n", "td": " | ", "th": " | "}
_FURNITURE_TAG = re.compile("head|script|style|template|noscript|nav|footer|svg|select|iframe")
_FURNITURE_NAME = re.compile(
    "toc|toctree-wrapper|table-?of-?contents|list-of-(tables|figures|examples)|nav(igation|bar|header|footer)?"
    "|(sphinx)?sidebar|breadcrumbs?|footer|banner|contentinfo|doc-toc|headerlink|hash-link|mw-editsection",
    re.IGNORECASE,
)


def read(text: str) -> DocumentParts:
    """Yield the headings and the text of the page's main content."""
    parser = html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    page = etree.fromstring(text.encode(errors="replace"), parser)
    if page is None:
        return
    if parser.error_log.filter_from_fatals():
        raise UnreadableFileError("the page is damaged, or nested too deeply")
    title = page.findtext("head/title") or ""
    mains = page.xpath("//main | //*[@role='main']")
    content = mains[0] if len(mains) == 1 else page
    for element in list(filter(_is_furniture, content.iterdescendants())):
        element.drop_tree()
    if content.find(".//h1") is None:
        yield DocumentHeading(0, title)
    yield from _read_content(content)


def _is_furniture(element: html.HtmlElement) -> bool:
    """Whether the element is no part of the content, going by its tag, class, id and role."""
    if _FURNITURE_TAG.fullmatch(element.tag):
        return True
    names = (word for key in ("class", "id", "role") for word in element.get(key, "").split())
    if element.tag in (*_HEADING_TAGS, "body", "section") or not any(map(_FURNITURE_NAME.fullmatch, names)):
        return False
    # A wrapper of the whole page may be named after its sidebar, and an empty anchor after its heading.
    return element.find(".//h1") is None and bool(element.text or len(element))


class _SectionText:
    """Collects the text between two headings, and the anchor that belongs to the next heading."""

    def __init__(self) -> None:
        self.pending_anchor = ""
        """The name of an element that opened with no text since. A heading that follows at once takes this name."""
        self._pieces: list[str] = []
        self._open_pre_tags = 0

    def break_paragraph(self) -> None:
        self._pieces.append("\n\n")

    def start(self, element: html.HtmlElement) -> None:
        name = element.get("id") or (element.get("name") if element.tag == "a" else "")
        if name and (not self.pending_anchor or element.tag in ("section", "div")):
            self.pending_anchor = name
        if element.tag == "pre":
            self._open_pre_tags += 1
        if element.tag in _PREFIX_BY_TAG:
            self._pieces.append(_PREFIX_BY_TAG[element.tag])
        self.write(element.text)

    def end(self, element: html.HtmlElement) -> None:
        if element.tag == "pre":
            self._open_pre_tags -= 1

    def write(self, text: str | None) -> None:
        if not text:
            return
        if text.strip():
            self.pending_anchor = ""
        if not self._open_pre_tags:
            text = re.sub(r"\s+", " ", text)
            if not self._pieces or self._pieces[-1][-1].isspace():
                text = text.lstrip()
        if text:
            self._pieces.append(text)

    def take(self) -> str:
        """Return the tidied text, and start a new section."""
        lines = "".join(self._pieces).split("\n")
        self._pieces.clear()
        text = re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in lines))
        return re.sub(r"(?m)^(-| \|)\n+", r"\1 ", text)


def _read_content(content: html.HtmlElement) -> DocumentParts:
    section = _SectionText()
    walk = etree.iterwalk(content, events=("start", "end"))
    for event, element in walk:
        if _BLOCK_TAG.fullmatch(element.tag):
            section.break_paragraph()
        if event == "end":
            section.end(element)
            if element is not content:
                section.write(element.tail)
        elif element.tag in _HEADING_TAGS:
            yield section.take()
            yield _read_heading(element, section.pending_anchor)
            section.pending_anchor = ""
            walk.skip_subtree()
        else:
            section.start(element)
    yield section.take()


def _read_heading(element: html.HtmlElement, preceding_anchor: str) -> DocumentHeading:
    own_anchors = element.xpath("descendant-or-self::*/@id | .//a/@name")
    title = "".join(element.itertext()).strip().strip("¶\u200b")
    return DocumentHeading(int(element.tag[1]), title, str(own_anchors[0]) if own_anchors else preceding_anchor)

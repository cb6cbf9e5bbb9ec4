"""Turns a page's accessibility tree into the outline that the model reads, with a label for each control.

A label is in plain words, such as `button "Save"`. So a tool call's arguments say what the call does: to an approver,
to a rule, and after a restart.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin

from agent.util.formatting import one_line

MAX_CHARS = 500_000
MAX_ELEMENTS = 5000
NAME_CHARS = 80
LINK_CHARS = 500
FIELD_ROLES = {"textbox", "searchbox", "combobox", "listbox", "spinbutton", "slider"}
"""The roles of controls whose text is a value, and not a name."""
_CONTROL_ROLES = FIELD_ROLES | {"button", "link", "checkbox", "radio", "switch", "tab", "option", "treeitem"}
_STATES = ("checked", "disabled", "expanded", "invalid", "pressed", "required", "selected")
_NEIGHBOURING_PHRASES = 8
_MAX_PHRASES_IN_NAME = 9

AriaNode = Mapping[str, Any] | str
"""A node of Playwright's accessibility tree. A string is plain text."""


@dataclass(frozen=True, kw_only=True)
class PageElement:
    """A control on a page that the model can click or type in."""

    ref: str
    """Playwright's reference. No other element gets it, on this page or a later one."""
    role: str
    name: str
    link: str = ""
    framed: bool = False
    around: str = ""
    """The words on both sides of the element, if its name does not tell it from others."""
    unique: bool = True
    """False if the element has no name, or shares its role and name with another."""

    @property
    def role_and_name(self) -> str:
        return _format_role_and_name(self.role, self.name)

    @property
    def label_with_ref(self) -> str:
        return f"{self.role_and_name} #{self.ref}"

    @property
    def label(self) -> str:
        """How the outline and the model refer to the element."""
        return self.role_and_name if self.unique else self.label_with_ref


@dataclass(frozen=True)
class PageOutline:
    """A page as indented text, and the controls that this text names."""

    text: str
    elements: tuple[PageElement, ...]

    def find(self, label: str) -> PageElement | None:
        """Return the element with this label. The label with a ref still works after the element has become unique."""
        return next((element for element in self.elements if label in (element.label, element.label_with_ref)), None)


def build_outline(tree: Sequence[AriaNode], base_url: str) -> PageOutline:
    """Return the outline of an accessibility tree. `base_url` is what the page's links are relative to."""
    page = _FlattenedTree()
    page.add(tree, None, base_url, framed=False)
    name_counts = Counter((line.role, page.name_of(line)) for line in page.lines if line.is_control)
    texts: list[str] = []
    elements: list[PageElement] = []
    size = 0
    for line in page.lines:
        name = page.name_of(line)
        label = _format_role_and_name(line.role, name)
        if line.is_control:
            unique = bool(name) and name_counts[line.role, name] == 1
            element = PageElement(
                ref=line.node["ref"],
                role=line.role,
                name=name,
                link=line.link,
                framed=line.framed,
                around="" if unique else page.words_around(line),
                unique=unique,
            )
            elements.append(element)
            label = element.label
        texts.append(line.format(label, name))
        size += len(texts[-1])
        if size > MAX_CHARS or len(elements) > MAX_ELEMENTS:
            kept = "\n".join(texts)[:MAX_CHARS]
            notice = f"[The rest is left out. An outline has {MAX_CHARS:,} characters and {MAX_ELEMENTS:,} elements.]"
            return PageOutline(f"{kept}\n{notice}", tuple(elements))
    return PageOutline("\n".join(texts), tuple(elements))


def _format_role_and_name(role: str, name: str) -> str:
    return f"{role} {json.dumps(name, ensure_ascii=False)}" if name else role


@dataclass(kw_only=True)
class _Line:
    """One node of the tree. Its phrases and those of its children are `phrases[start:end]` of the whole page."""

    node: Mapping[str, Any]
    parent: "_Line | None"
    depth: int
    link: str
    framed: bool
    start: int
    end: int = 0

    @property
    def role(self) -> str:
        return str(self.node["role"])

    @property
    def text(self) -> str:
        return one_line(self.node.get("text", ""), MAX_CHARS)

    @property
    def is_control(self) -> bool:
        if "ref" not in self.node:
            return False
        if self.role in _CONTROL_ROLES or self.role.startswith("menuitem") or "cursor" in self.node:
            return True
        # A script can turn any short text into a control, and so can `summary` and `contenteditable`.
        return self.role == "generic" and 0 < len(self.node.get("name") or self.text) <= NAME_CHARS

    @property
    def is_mere_wrapper(self) -> bool:
        return self.role in ("generic", "document") and not self.node.keys() & {"name", "text", "cursor"}

    def format(self, label: str, name: str) -> str:
        line = f"{'  ' * self.depth}- {label}"
        for state in _STATES:
            if value := self.node.get(state):
                line += f" [{state}=mixed]" if value == "mixed" else f" [{state}]"
        if self.link:
            line += f" -> {self.link}"
        text = self.text
        if text and (text != name or self.role in FIELD_ROLES):
            line += f": {text}"
        return line


@dataclass
class _FlattenedTree:
    """The lines of the outline, and all the names and texts of the page, both in reading order."""

    lines: list[_Line] = field(default_factory=list)
    phrases: list[str] = field(default_factory=list)

    def add(
        self, nodes: Sequence[AriaNode], parent: _Line | None, base_url: str, *, framed: bool, depth: int = 0
    ) -> None:
        for item in nodes:
            node = {"role": "text", "text": item} if isinstance(item, str) else item
            link = _absolute_link(node.get("url"), base_url)
            line = _Line(node=node, parent=parent, depth=depth, link=link, framed=framed, start=len(self.phrases))
            child_depth = depth
            if not line.is_mere_wrapper:  # A wrapper would cost tokens and say nothing.
                self.lines.append(line)
                child_depth += 1
            self.phrases += (one_line(node[key], NAME_CHARS) for key in ("name", "text") if node.get(key))
            in_frame = framed or line.role == "iframe"
            self.add(node.get("children", ()), line, node.get("baseURI", base_url), framed=in_frame, depth=child_depth)
            line.end = len(self.phrases)

    def name_of(self, line: _Line) -> str:
        """Return the node's name. A button or link with no name is named by the text inside it."""
        if not line.is_control:
            return one_line(line.node.get("name", ""), MAX_CHARS)
        name = line.node.get("name") or ""
        if not name and line.role not in FIELD_ROLES:
            name = " ".join(self.phrases[line.start : min(line.end, line.start + _MAX_PHRASES_IN_NAME)])
        return one_line(name, NAME_CHARS)

    def words_around(self, line: _Line) -> str:
        """Return the words before and after the node, from the nearest row, form or other ancestor that has any."""
        ancestor = line
        while ancestor.parent and (ancestor.start, ancestor.end) == (line.start, line.end):
            ancestor = ancestor.parent
        before = " ".join(self.phrases[max(ancestor.start, line.start - _NEIGHBOURING_PHRASES) : line.start])
        after = " ".join(self.phrases[line.end : min(ancestor.end, line.end + _NEIGHBOURING_PHRASES)])
        return f"{before[-120:]} [this] {after[:120]}".strip() if before or after else ""


def _absolute_link(link: str | None, base_url: str) -> str:
    with suppress(ValueError):
        link = link and urljoin(base_url, link)
    return one_line(link or "", LINK_CHARS)

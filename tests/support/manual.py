"""The README and the pages of the manual, taken apart for tests."""

import re
import textwrap

from tests.support.real.programs import ROOT

PAGES = {
    str(page.relative_to(ROOT)): page.read_text()
    for page in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md")))
}
EXAMPLE_FEATURE = PAGES["CONTRIBUTING.md"].partition("## Add a feature\n")[2].partition("\n## ")[0]
"""Its keys and commands are not the product's, so it has a test of its own."""
PAGES["CONTRIBUTING.md"] = PAGES["CONTRIBUTING.md"].replace(EXAMPLE_FEATURE, "")
_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


def blocks(text, *languages):
    return [textwrap.dedent(body) for _, language, body in _BLOCK.findall(text) if language in languages]


def prose(text):
    return _BLOCK.sub("", text)


def spans(text):
    """What stands in backticks, outside the blocks."""
    return [" ".join(each.split()).replace("\\|", "|") for each in re.findall(r"`([^`]+)`", prose(text))]


def cells(row):
    return [each.strip() for each in re.split(r"(?<!\\)\|", row)[1:-1]]

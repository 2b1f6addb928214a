"""XML parsing, with errors by line."""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from yolojax.data.validation.problems import FatalProblemError


def parse_xml(content: bytes, file: Path) -> ElementTree.Element:
    """Return the root element of `content`, with tags in lower case and without namespaces."""
    if b"<!ENTITY" in content.replace(b"\0", b""):  # without NULs, UTF-16 also matches
        raise FatalProblemError(
            file, None, "the file declares XML entities, which are not supported. Remove them."
        )
    try:
        root = ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        message = f"the XML is malformed: {expat.ErrorString(error.code)}. Fix it, and save it as UTF-8."
        raise FatalProblemError(file, error.position[0], message) from None
    except ValueError, LookupError:
        raise FatalProblemError(
            file, 1, "the declared encoding is not supported. Save it as UTF-8."
        ) from None
    # Upper-case and namespaced tags are rare, and normalising the tags of every file would be slow.
    if root.tag != "annotation" or b"xmlns" in content or re.search(rb"<[A-Z]", content):
        for element in root.iter():
            element.tag = _normalize_tag(element.tag)
    return root


def find_tag_lines(content: bytes, tag: str) -> list[int]:
    """Return the line number of each `tag` element. ElementTree is several times faster, but records none."""
    parser, line_numbers = expat.ParserCreate(namespace_separator="}"), []

    def record_line_number(actual_tag: str, _: object) -> None:
        if _normalize_tag(actual_tag) == tag:
            line_numbers.append(parser.CurrentLineNumber)

    parser.StartElementHandler = record_line_number
    parser.Parse(content, True)
    return line_numbers


def find_element_line(content: bytes, root: ElementTree.Element, element: ElementTree.Element) -> int:
    """Return the line number of `element`, a descendant of the `root` that was parsed from `content`."""
    return find_tag_lines(content, element.tag)[list(root.iter(element.tag)).index(element)]


def _normalize_tag(tag: str) -> str:
    return tag.rpartition("}")[2].lower()

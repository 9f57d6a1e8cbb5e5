"""The code blocks, links and headings of the manual's pages."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

NOT_RUN = re.compile(r"<!-- not run: \S.* -->")


@dataclass(frozen=True)
class CodeBlock:
    language: str
    code: str
    line: int
    excused: bool


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def code_blocks(page):
    lines = ["", *page.read_text().splitlines()]
    return [
        CodeBlock(
            language=token.info.strip(),
            code=token.content,
            line=token.map[0] + 1,
            excused=bool(NOT_RUN.fullmatch(lines[token.map[0]].strip())),
        )
        for token in tokens(page)
        if token.type == "fence"
    ]


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [target for each in inline if (target := each.attrGet("href") or each.attrGet("src"))]


def anchors(page):
    """The anchors of its headings, as GitHub makes them."""
    parsed = tokens(page)
    titles = (parsed[i + 1] for i, token in enumerate(parsed) if token.type == "heading_open")
    texts = ("".join(child.content for child in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}

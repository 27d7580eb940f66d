"""CoNLL column files: a token on each line, with an empty line after each sentence. CoNLL-U is one kind."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dualmrf.formats.streams import format_suffix, read_text
from dualmrf.runtime.files import FormatError, PathLike
from dualmrf.runtime.memory import require_memory

_BYTES_PER_CHARACTER = 40  # each field becomes a string
_BLANKS = " \t"  # other white space, as in "10 000", belongs to its token
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's numbers for contractions and empty nodes
_ALL_QUOTED = re.compile(r'"[^\t]+"(\t"[^\t]+")+')
_HEADER = re.compile(r"(word|token|form)s?\s.*\b(label|tag|ner|pos|chunk)(_?tag)?s?", re.IGNORECASE)


class Token(NamedTuple):
    line: int  # from 0
    fields: list[str]


class ColumnFile:
    """`sentences` holds the tokens, which each have `width` fields. Other lines are kept for writing."""

    def __init__(self, path: PathLike) -> None:
        """Raises FormatError for a file with no tokens, or with lines of different widths."""
        text = read_text(path)
        require_memory(_BYTES_PER_CHARACTER * len(text), f"reading {path}")
        self.path, self.is_conllu = path, format_suffix(path) == ".conllu"
        self._lines = re.split(r"\r\n?|\n", text.rstrip("\x1a"))
        plain = [line.strip(_BLANKS) for line in self._lines if not _is_break(line) and line[0] != "#"]
        if not plain or "\0" in text:
            raise FormatError(path, "holds no tokens in UTF-8 text")
        self._separator = "\t" if all("\t" in line for line in plain) else " "
        self._is_quoted = all(map(_ALL_QUOTED.fullmatch, plain))  # as some programs export tables
        rows = list(map(self._fields, plain))
        self.width = collections.Counter(map(len, rows)).most_common(1)[0][0]
        self._last_fields = {fields[-1] for fields in rows}
        self.sentences = [tokens for tokens in self._sentences() if tokens]

    def column(self, at: int) -> list[list[str]]:
        """Each sentence's fields in that column, from 0."""
        return [[token.fields[at] for token in tokens] for tokens in self.sentences]

    def lines_with(self, tags: Sequence[Sequence[str]], replaced: int | None = None) -> Iterator[str]:
        """The file's text with the tags in a new last column, or else in place of the column `replaced`."""
        lines = list(self._lines)
        for tokens, own in zip(self.sentences, tags, strict=True):
            for (line, fields), tag in zip(tokens, own, strict=True):
                at = len(fields) if replaced is None else replaced
                lines[line] = self._separator.join([*fields[:at], tag, *fields[at + 1 :]])
        return (f"{line}\n" for line in lines[: len(lines) - (not lines[-1])])

    def _fields(self, line: str) -> list[str]:
        """Between tabs, a token may hold spaces."""
        pieces = line.split("\t") if self._separator == "\t" else line.replace("\t", " ").split(" ")
        fields = [field for piece in pieces if (field := piece.strip(" "))]
        return [field[1:-1].replace('""', '"') for field in fields] if self._is_quoted else fields

    def _sentences(self) -> Iterator[list[Token]]:
        tokens: list[Token] = []
        for number, line in enumerate(self._lines):
            if _is_break(line):
                yield tokens
                tokens = []
            elif self._is_token(number, fields := self._fields(line), is_first=not tokens):
                if len(fields) != self.width:
                    problem = f"has {len(fields)} columns, but most have {self.width}"
                    raise FormatError(self.path, f"line {number + 1} {problem}: {line!r:.80}")
                tokens.append(Token(number, fields))
        yield tokens

    def _is_token(self, number: int, fields: list[str], is_first: bool) -> bool:
        if self.is_conllu:
            return not (fields[0].startswith("#") or _NOT_A_WORD.fullmatch(fields[0]))
        if number == 0 and _HEADER.fullmatch(" ".join(fields)):
            return False
        if not (is_first and fields[0].startswith("#")):
            return True
        # Comments stand before a sentence. But "#" and "#topic" are also words, and then end as words do.
        is_like_a_word = self.width == 1 or fields[-1] in self._last_fields or fields[0] != "#"
        return len(fields) == self.width and (is_like_a_word or fields[1] == "#")


def _is_break(line: str) -> bool:
    return not line.strip() or line.startswith("-DOCSTART-")

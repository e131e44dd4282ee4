"""Sentences as words, and as pairs of neighbouring words. Saved models depend on these rules: never change them."""

from __future__ import annotations

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fregata_py.core.rows import Array, offsets

# Scripts that put no space between words. Each of their characters is a word, and so is an emoji or a currency sign.
_ALONE = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{So}\p{Sc}]\pM*)"
_SEPARATORS = r"[^\pL\pN\pM\p{So}\p{Sc}]+"
_SPACE = ord(" ")
# For text that is all ASCII, the same rules as a table from byte to byte.
_FOLDED_BYTES = np.array([ord(chr(code).lower()) if chr(code).isalnum() else _SPACE for code in range(128)], np.uint8)


def split(texts: pa.Array) -> tuple[Array, pa.Array]:
    """Where each text's words start, and then where the last ends; and the words, in lower case. Null has none."""
    texts = texts.cast(pa.large_string()).fill_null("")
    needs_unicode = pc.or_(pc.invert(pc.string_is_ascii(texts)), pc.match_substring(texts, "$"))
    spaced = _spaced_by_bytes(texts)
    if pc.any(needs_unicode).as_py():  # `true_count` crashes pyarrow 14.
        spaced = pc.replace_with_mask(spaced, needs_unicode, _spaced_by_unicode(texts.filter(needs_unicode)))
    lists = pc.ascii_split_whitespace(spaced)
    words = lists.flatten()
    is_word = pc.binary_length(words).to_numpy() > 0
    return offsets(is_word)[lists.offsets.to_numpy()], words.filter(pa.array(is_word))


def _spaced_by_bytes(texts: pa.Array) -> pa.Array:
    ends = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
    given = np.frombuffer(texts.buffers()[2] or b"", np.uint8)[ends[0] : ends[-1]]
    folded = _FOLDED_BYTES.take(given, mode="clip")
    return pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(ends - ends[0]), pa.py_buffer(folded))


def _spaced_by_unicode(texts: pa.Array) -> pa.Array:
    folded = [unicodedata.normalize("NFKC", text).casefold() for text in texts.to_pylist()]
    spaced = pc.replace_substring_regex(pa.array(folded, pa.large_string()), _SEPARATORS, " ")
    return pc.replace_substring_regex(spaced, _ALONE, r" \1 ")


def pairs(indptr: Array) -> tuple[Array, Array]:
    """Where each text's pairs start, and the place of each pair's first word."""
    has_next = np.ones(indptr[-1], bool)
    has_next[indptr[1:][np.diff(indptr) > 0] - 1] = False
    return offsets(has_next)[indptr], np.flatnonzero(has_next)

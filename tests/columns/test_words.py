"""Sentences as words and pairs, beside scikit-learn's TF-IDF."""

import unicodedata
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from fregata_py.arrow.labels import ColumnNames
from fregata_py.columns import frames, words
from fregata_py.columns.choice import Style
from fregata_py.local import LogisticRegression


def split(*texts):
    ends, found = words.split(pa.array(texts, pa.string()))
    return [found[start:stop].to_pylist() for start, stop in pairwise(ends)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't  BUY it: 2/10", "don t buy it 2 10"),
        (unicodedata.normalize("NFD", "Très ÉTÉ, Straße"), "très été strasse"),
        ("Очень хорошо!", "очень хорошо"),
        ("बहुत अच्छा।", "बहुत अच्छा"),
        ("很好用ok👍", "很 好 用 ok 👍"),
        ("ＡＢＣ $5", "abc $ 5"),  # noqa: RUF001
        (None, ""),
    ],
)
def test_any_script_gives_words(text, expected):
    assert split("a", text, "") == [["a"], expected.split(), []]


@given(st.lists(st.text(st.characters(max_codepoint=127))))
def test_ascii_follows_the_same_rules_as_the_rest(texts):
    assert split(*texts) == [each[:-1] for each in split(*(f"{text} é" for text in texts))]


def test_words_and_pairs_are_weighed_as_in_scikit_learn():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(list("abcdefghij"), rng.integers(12))) for _ in range(60)]
    names = ColumnNames("", columns=["t"], texts=["t"])
    table, rows = frames.fitted(pd.DataFrame({"t": texts}), names, Style(1000), np.ones(60))
    found = np.zeros((60, table.encoder.width))
    found[np.repeat(np.arange(60), np.diff(rows.indptr)), rows.indices] = rows.values
    found = pd.DataFrame(found, columns=[name[2:] for name in table.encoder.names.to_pylist()])
    options = {"token_pattern": r"\w", "ngram_range": (1, 2), "sublinear_tf": True}
    oracle = TfidfVectorizer(**options, min_df=2).fit(texts)
    np.testing.assert_allclose(found[oracle.get_feature_names_out()], oracle.transform(texts).toarray())


@pytest.mark.versions
def test_a_pair_can_turn_a_words_meaning():
    labels = [1, 0, 0, 1] * 30
    for reviews in ["好", "不好", "坏", "不坏"], ["good", "not good", "bad", "not bad"]:
        rows = pd.DataFrame({"review": reviews * 30})
        assert LogisticRegression(text_cols=["review"]).fit(rows, labels).score(rows, labels) == 1

"""The edits of the protocol `perturbed`."""

import unicodedata
from itertools import pairwise

import polars as pl
import pytest
from factories import create_corpus, create_random_rows, create_splits
from hypothesis import given
from hypothesis import strategies as st

from fnd.data.splits.perturbations import PERTURBATIONS

SENTENCES = {
    "English": "The mayor, Ann Lee, said: “No new taxes!” ",
    "Russian": "Мэр сказал: «Новых налогов не будет», и ушёл. ",
    "Arabic": "قال العمدة: لا ضرائب جديدة، ثم غادر. ",
    "Hindi": "महापौर ने कहा, कोई नया कर नहीं लगेगा। ",
    "Chinese": "市长说：“不会有新的税收”，然后离开了。",
    "Thai": "นายกเทศมนตรีกล่าวว่า“จะไม่มีภาษีใหม่”",
}


def perturb_text(name, text, seed=0):
    (perturbation,) = (perturbation for perturbation in PERTURBATIONS if perturbation.name == name)
    return perturbation.apply(pl.Series([text]), seed).item()


def remove_categories(text, initials):
    """Remove the characters whose Unicode category starts with one of `initials`."""
    return "".join(character for character in text if unicodedata.category(character)[0] not in initials)


@pytest.mark.parametrize("sentence", SENTENCES.values(), ids=SENTENCES)
def test_typos_change_only_letters_and_detach_no_combining_mark(sentence):
    text = sentence * 20
    edited_text = perturb_text("typos", text)
    assert edited_text != text
    assert remove_categories(edited_text, "LM") == remove_categories(text, "LM")
    for previous_character, character in pairwise(edited_text):
        assert unicodedata.category(character)[0] != "M" or previous_character + character in text


def test_typo_rate_is_one_per_40_characters():
    words = perturb_text("typos", "abcdefghi " * 4000).split()
    assert sum(word != "abcdefghi" for word in words) == pytest.approx(1000, rel=0.15)  # some words get two


@pytest.mark.parametrize("seed", range(10))
def test_short_text_gets_a_typo(seed):
    assert perturb_text("typos", "ab 1234567890", seed) in {"ba 1234567890", "a 1234567890", "abb 1234567890"}


@pytest.mark.parametrize("language", ["English", "Russian"])
def test_case_changes_nothing_else(language):
    text = SENTENCES[language]
    edited_texts = {perturb_text("case", text, seed) for seed in range(20)}
    assert edited_texts == {text.lower(), text.upper(), text.title()}


@pytest.mark.parametrize("sentence", SENTENCES.values(), ids=SENTENCES)
def test_punctuation_loses_half_of_its_marks_and_changes_nothing_else(sentence):
    text = sentence * 100
    edited_text, unpunctuated_text = perturb_text("punctuation", text), remove_categories(text, "P")
    assert remove_categories(edited_text, "P") == unpunctuated_text
    assert len(text) - len(edited_text) == pytest.approx((len(text) - len(unpunctuated_text)) / 2, rel=0.25)


@pytest.mark.parametrize(("language", "sentence"), SENTENCES.items(), ids=SENTENCES)
@pytest.mark.parametrize("seed", range(3))
def test_truncation_retains_a_quarter_to_a_half_and_splits_no_word(language, sentence, seed):
    text = sentence * 50
    edited_text = perturb_text("truncation", text, seed)
    assert text.startswith(edited_text)
    assert 0.25 <= len(edited_text) / len(text) <= 0.51
    assert unicodedata.category(text[len(edited_text)])[0] not in ("M" if language in ("Chinese", "Thai") else "LM")


@given(texts=st.lists(st.text(), min_size=1, max_size=4), perturbation=st.sampled_from(PERTURBATIONS))
def test_edit_does_not_depend_on_other_rows_and_blanks_no_text(texts, perturbation):
    edited_texts = perturbation.apply(pl.Series(texts), 0).to_list()
    assert perturbation.apply(pl.Series(texts[::-1]), 0).to_list() == edited_texts[::-1]
    assert [bool(text.strip()) for text in edited_texts] == [bool(text.strip()) for text in texts]


def test_splits_have_the_test_rows_of_fair_and_omit_edits_without_effect():
    corpus = create_corpus(create_random_rows(100))
    (fair_split,) = create_splits("fair", corpus)
    splits = create_splits("perturbed", corpus)
    assert [split.variant for split in splits] == ["typos", "case", "truncation"]
    assert all(split.test.drop("text").equals(fair_split.test.drop("text")) for split in splits)

from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.text import tokenizer
from recsys.text.tokenizer import MAX_TEXT_LENGTH, TEXT_BATCH_SIZE, tokenize_texts
from tests.support import reference


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("台風18号が東京に接近。台風だ！", ["台風", "号", "東京", "接近"]),
        ("ｽﾃｰｷとＩＰｈｏｎｅ", ["ステーキ", "iphone"]),
        ("@taro_1猫の写真https://t.co/Ab1電車も", ["猫", "写真", "電車"]),
        ("RT @taro: 猫", ["猫"]),
        ("猫&amp;犬 😀 ★", ["猫", "犬"]),
        ("猫\x00犬\n鳥", ["猫", "犬", "鳥"]),
        ("", []),
    ],
)
def test_tokenize_texts_extracts_japanese_nouns(text, expected):
    assert tokenize_texts([text], "ja").to_pylist() == [expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The Cat’s hat isn't the CAT", ["cat", "hat"]),
        ("RT @bob.bsky.social: fish &amp; chips http://x.co/a?b=c&region=d", ["fish", "chips"]),
        ('<p style="color: red">Warm</p><style>b {}</style><br/><NEW> a<b', ["warm", "new", "b"]),
        ("awww.so cute, see www.example.com/x", ["awww", "cute", "see"]),
        ("Fantômas 2 - Straße", ["fantômas", "2", "strasse"]),
    ],
)
def test_tokenize_texts_extracts_english_words(text, expected):
    assert tokenize_texts([text], "en").to_pylist() == [expected]


def test_tokenize_texts_truncates_at_max_text_length():
    assert tokenize_texts(["early" + " " * MAX_TEXT_LENGTH + "late"], "en").to_pylist() == [
        ["early"]
    ]


SAMPLE = "台風 が 東京 に 続々 - 18 三 号 ステーキ を 食べ た iPhone ゾヌベ ★ ⓿ 😀 。 名詞 end"
PIECES = st.sampled_from([*SAMPLE.split(), *" \t\n\u2028"]) | st.characters(codec="utf-8")
SPECIAL_PIECES = st.sampled_from(
    ["\0", "\r", "ｶﾞ", "<p", "&#0;", "&#xd800;", "@", "http://", "'", "👨\u200d🔧"]
)


@given(st.lists(st.lists(PIECES)))
def test_tokenize_texts_matches_reference_nouns(pieces):
    texts = ["".join(text) for text in pieces]
    assert tokenize_texts(texts, "ja").to_pylist() == [
        reference.extract_nouns(text) for text in texts
    ]


@given(
    st.sampled_from(["ja", "en"]),
    st.lists(st.lists(PIECES | SPECIAL_PIECES).map("".join), max_size=4),
)
def test_tokenize_texts_isolates_texts_and_reads_past_special_characters(language, texts):
    texts = [f"{text} . と zebra" for text in texts]
    actual = tokenize_texts(texts, language).to_pylist()
    assert actual == [tokenize_texts([text], language)[0].as_py() for text in texts]
    assert all("zebra" in words and len(set(words)) == len(words) for words in actual)


def test_tokenize_texts_keeps_order_across_batches():
    texts = [f"w{n} the w{n}\nx" if n % 3 else "" for n in range(2 * TEXT_BATCH_SIZE + 1)]
    expected = [[f"w{n}", "x"] if n % 3 else [] for n in range(len(texts))]
    assert tokenize_texts(texts, "en").to_pylist() == expected


@pytest.mark.parametrize("unit", ["㌖", "ア", "あ", "漢", "a", "1", "★", "😀", "一二"])
def test_tokenize_texts_bounds_text_and_run_length_for_tagger(monkeypatch, unit):
    parse, noun_tags = tokenizer._load_mecab()
    parse_spy = Mock(wraps=parse)
    monkeypatch.setattr(tokenizer, "_load_mecab", lambda: (parse_spy, noun_tags))

    (words,) = tokenize_texts(["猫と" + unit * 5000], "ja").to_pylist()

    (tagged_text,) = parse_spy.call_args.args
    assert max(map(len, tagged_text.removeprefix("猫と").split())) <= 500
    assert len(tagged_text.replace(" ", "")) <= 2 * MAX_TEXT_LENGTH
    assert words[0] == "猫"


def test_tokenize_texts_does_not_split_long_ordinary_text():
    text = "台風で東京の電車が止まったので…懐中電灯とステーキを買う。" * 340 + "猫"

    assert tokenize_texts([text], "ja").to_pylist() == [reference.extract_nouns(text)]
    assert reference.extract_nouns(text)[-1] == "猫"

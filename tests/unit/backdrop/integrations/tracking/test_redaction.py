import pytest

from backdrop.integrations.tracking.redaction import Redactor

REDACTOR = Redactor({"MY_API_KEY": "k3y<&>value", "HF_TOKEN": "true", "USER": "somebody-long"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgresql://me:p@ss@host/db", "postgresql://[redacted]@host/db"),
        ("https://host/a?X-Amz-Signature=ab&b=1", "https://host/a?X-Amz-Signature=[redacted]&b=1"),
        ("sweep news.password=abc seed=1", "sweep news.password=[redacted] seed=1"),
        ('{"news.token": "a\\"b", "seed": 1}', '{"news.token": "[redacted]", "seed": 1}'),
        ("rejected k3y<&>value", "rejected [redacted]"),
        ("<pre>k3y&lt;&amp;&gt;value</pre>", "<pre>[redacted]</pre>"),
    ],
)
def test_redact_text_removes_credential(text, expected):
    assert REDACTOR.redact_text(text) == expected


@pytest.mark.parametrize(
    "text",
    ["placebo=true somebody-long", "https://host/ndcg@10", "tokenizer=mecab vocab.tokens=5"],
)
def test_redact_text_keeps_other_text(text):
    assert REDACTOR.redact_text(text) == text


def test_redact_settings_redacts_strings_by_name_and_content():
    settings = {"news.secret": "x", "news.urls": ["ftp://a:b@c"], "news.token": 3, "seed": None}

    assert REDACTOR.redact_settings(settings) == {
        "news.secret": "[redacted]",
        "news.urls": ["ftp://[redacted]@c"],
        "news.token": 3,
        "seed": None,
    }

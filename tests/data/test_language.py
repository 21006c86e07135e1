import polars as pl
import pytest

from fnd.data.language import is_english


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The council says that the budget was approved", True),
        ("The visit to 北京 was the first of the year for the minister", True),
        ("El consejo aprobó el presupuesto de la ciudad", False),
        ("市政府今天宣布了新的交通管理规定 The Times 报道说这个消息没有依据", False),
        ("รัฐบาลประกาศมาตรการใหม่ in the news วันนี้", False),
    ],
)
def test_english_is_detected(text, expected):
    assert is_english(pl.Series([text] * 3)) == expected

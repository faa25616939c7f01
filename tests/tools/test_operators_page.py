from tools import operators


def test_the_page_is_current():
    assert operators.PAGE.read_text("utf-8") == operators.page(), "run python -m tools.operators"

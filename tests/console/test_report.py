import pytest

from keryx.console.rendering import report_with_claims
from keryx.verify.records import Claim


def claim(text, grade):
    return Claim(text=text, kind="tests_pass", grade=grade, reason="")


def test_a_claim_is_marked_across_emphasis_and_the_worse_grade_wins():
    claims = [claim("All tests pass", "contradicted"), claim("Done. All tests pass", "supported")]
    html = report_with_claims("Done. All **tests** pass.", claims)
    assert html.count('class="claim contradicted" href="#claim-1"') == 3 and html.count("claim supported") == 1


@pytest.mark.parametrize(
    "report",
    [
        "![a](https://elsewhere.example/a.png)",
        "[a]: https://elsewhere.example\n\n[a] <https://elsewhere.example>",
        '<a class="claim supported" href="#claim-1">All tests pass</a>',
        "| a |\n|--:|\n| b |",
        '```x" onload="y\n<img src=x>\n```',
        "&#x202e; \u202e \x1b]0;title\x07",
    ],
)
def test_markdown_brings_no_link_image_style_or_control_character(report):
    html = str(report_with_claims(report, []))
    assert not any(each in html for each in ("<a", "<img", "style=", 'onload="', "\u202e", "\x1b"))

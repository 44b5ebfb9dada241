"""A small goal with two requirements, its exam, and solutions that meet one or both."""

import json
import shlex

PROJECT = {
    "slug.py": "def slug(text):\n    return text\n",
    "tests/test_slug.py": "from slug import slug\n\n\ndef test_plain():\n    assert slug('a') == 'a'\n",
    "conftest.py": "",
}
GOAL = "slug() lowers its text, and joins words with hyphens."
EXAM = """\
from slug import slug


def test_lowers():
    shouted = "QUIET"
    assert slug(shouted) == "quiet"


def test_hyphens():
    secret_of_the_exam = "one two"
    assert slug(secret_of_the_exam) == "one-two"


def test_idle():
    assert slug("x") == "x"
"""
LISTED = [{"requirement": "It lowers", "tests": ["test_lowers"]}, {"requirement": "It joins", "tests": "test_hyphens"}]
HALF, WHOLE = "text.lower()", "text.lower().replace(' ', '-')"
OWN_TEST = "from slug import slug\n\n\ndef test_own():\n    assert slug('B') == 'b'\n"


def write(path, text):
    return f"printf %b {shlex.quote(text.replace(chr(10), chr(92) + 'n'))} > {path}"


def solution(expression, own_test=True):
    source = write("slug.py", f"def slug(text):\n    return {expression}\n")
    return f"{source}; {write('tests/test_own.py', OWN_TEST)}" if own_test else source


def report(listed=LISTED):
    return f"Done.\n```keryx-requirements\n{json.dumps(listed)}\n```\n"


def evidence(task):
    return {each["text"]: each["evidence"] for each in task["requirements"]}

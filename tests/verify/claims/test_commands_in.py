import pytest

from keryx.shell.syntax import commands_in


@pytest.mark.parametrize(
    "line",
    [
        "git push",
        "cd a && git push 2>&1 | tail",
        "A=1 B='x y' git push > log",
        "sudo -u me timeout -s KILL 5 env A=1 git push",
        "/bin/bash -lc 'make; git push'",
        'echo "$(git push)"',
        "echo `git push`",
        "(cd a; git push) &",
        "if true; then git push; fi",
        "for a in b; do git \\\n push; done",
        "bash <<EOF\ngit push\nEOF",
        "cat <<'EOF'\ndon't\nEOF\ngit push",
        "eval 'git push'",
        "g'i't \"push\"",
        "ls | xargs -n 1 git push",
        r"find . -exec git push \;",
    ],
)
def test_a_command_is_found_however_it_is_wrapped(line):
    assert ["git", "push"] in commands_in(line)


@pytest.mark.parametrize(
    "line", ["echo 'git push'", "ls # git push", "cat <<EOF\ngit push\nEOF", "echo '$(git push)'", "command -v git"]
)
def test_text_that_is_not_run_is_not_a_command(line):
    assert [argv for argv in commands_in(line) if argv[0] == "git"] == []


def test_a_wrapper_is_listed_before_what_it_starts():
    assert commands_in("sudo rm -r x") == [["sudo", "rm", "-r", "x"], ["rm", "-r", "x"]]


def test_an_unclosed_quote_runs_to_the_end():
    assert commands_in("ls; echo 'a b") == [["ls"], ["echo", "a b"]]

import pytest

from keryx.shell.syntax import commands_in, hides_its_status, parse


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
        "cross-env A=1 nyc --reporter text git push",
        "cat <<EOF\n'$(git push)'\nEOF",
        "(cat) <<EOF\n`git push`\nEOF",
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


@pytest.mark.parametrize("start", ["<<'EOF'\n", "<<\\EOF\n", "<<EOF\n\\"])
def test_a_substitution_that_a_here_document_quotes_is_not_run(start):
    assert commands_in(f"cat {start}$(git push)\nEOF") == [["cat"]]


def test_redirections_are_kept_apart_from_arguments():
    (errors,), (output,) = parse("a b < in 2> err"), parse("a 1> out 2>&1")
    assert (errors.argv, errors.reads, errors.writes, errors.saves_output) == (["a", "b"], ["in"], ["err"], False)
    assert (output.argv, output.writes, output.saves_output) == (["a"], ["out"], True)


def test_only_the_last_command_of_a_substitution_is_captured():
    assert [command.is_captured for command in parse("diff <(a; b) $(c) >(d)")] == [False, True, True, False, False]


@pytest.mark.parametrize(
    "line",
    [
        "pytest 2>&1 | tail -5 | tee log",
        "(pytest) | tail",
        "{ pytest; } | tail",
        "echo $(date); pytest | tail",
        "pytest | sudo tee log",
        "pytest |\n  tail",
    ],
)
def test_a_pipe_that_only_relays_output_hides_the_exit_status(line):
    assert hides_its_status(line)


@pytest.mark.parametrize(
    "line", ["pytest", "echo 'a | tail'", "pytest | grep passed | tail", 'x=$(grep a f | tail -1) && test -z "$x"']
)
def test_a_pipe_whose_output_is_judged_does_not(line):
    assert not hides_its_status(line)

import pytest

from keryx.extras.desktop.records import Click, MovePointer, Type
from keryx.extras.desktop.screen import CORNER, steps_of
from keryx.extras.settings import Pacing

TEXT = "the quick brown fox. It jumps over 2 lazy dogs\n" * 10


def typed(steps):
    text = ""
    for _, (command, _, what) in steps:
        text = text + what if command == "type" else text[:-1]
    return text


@pytest.mark.parametrize("seed", range(5))
def test_every_typo_is_corrected(seed):
    steps = steps_of(Type(text=TEXT), (9, 9), Pacing(typos=0.2, seed=seed))
    assert typed(steps) == TEXT and len(steps) > len(TEXT)


def test_a_seed_gives_the_same_steps_and_no_seed_others():
    def plan(seed):
        return steps_of(Type(text=TEXT), (9, 9), Pacing(seed=seed))

    assert plan(0) == plan(0) != plan(1) and plan(None) != plan(None)


def test_typing_keeps_its_speed_and_pauses_after_a_sentence():
    steps = steps_of(Type(text="ab. cd"), (9, 9), Pacing(words_per_minute=60, rhythm=0, typos=0, reading_seconds=2))
    assert [round(step.pause, 3) for step in steps[1:]] == [0.2, 0.2, 0.2, 2.2, 0.2]


def test_without_pacing_nothing_is_added():
    steps = steps_of(Type(text=TEXT), (9, 9), None)
    assert typed(steps) == TEXT and {(step.pause, step.words[0]) for step in steps} == {(0, "type")}


def test_a_path_is_curved_and_ends_on_the_point():
    steps = steps_of(Click(x=900, y=300), (100, 300), Pacing(seed=1))
    assert len({step.words[2] for step in steps}) > 5 and steps[-1].words[:4] == ("mousemove", "900", "300", "click")


@pytest.mark.parametrize("seed", range(10))
def test_a_path_keeps_out_of_the_corner(seed):
    steps = steps_of(MovePointer(x=0, y=40), (40, 0), Pacing(curve=1, pixels_per_second=50, seed=seed))
    assert all(max(map(int, step.words[1:])) >= CORNER for step in steps)

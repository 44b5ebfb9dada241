"""Parallel results that touch the same files."""

import pytest

from tests.support.machine import kinds, write_files
from tests.support.missions import child, ended, outcomes, step

BOTH = "echo 'one left right' > notes"


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "w", {"notes": "one\n", "long": "".join(f"{n}\n" for n in range(20))})


def side(name, resolution, **fields):
    goal = f'case $FOLLOW_UP in *[cC][o]nflict*) {resolution};; *) echo "one {name}" > notes; touch {name};; esac'
    return step(name, goal=goal, **{"checks": f"grep {name} notes", "max_attempts": 2, **fields})


def test_edits_to_different_lines_merge_unasked(hub, folder):
    steps = [step(name, goal=f"sed -i 's/^{line}$/{name}/' long; touch {name}") for name, line in [("a", 1), ("b", 18)]]
    mission = hub.run("Apart", folder, tasks=steps, checks="grep a long && grep b long")
    assert (mission["verdict"], len(mission["tasks"])) == ("verified", 2)


@pytest.mark.parametrize("later", [[], ["x", "y"]], ids=["at the end", "before two steps"])
def test_a_conflict_is_a_finding_and_one_correction(hub, folder, later):
    steps = [side("left", BOTH), side("right", BOTH), *(step(name, ["left", "right"]) for name in later)]
    mission = hub.run("Clash", folder, tasks=steps, checks="grep -x 'one left right' notes")
    assert (mission["verdict"], kinds(mission)) == ("verified", ["merge_conflict"])
    [merge] = [each for each in mission["tasks"] if each["id"].startswith("merge~")]
    assert [each["reason"] for each in child(hub, mission, merge["id"])["attempts"]] == ["correction"]


def test_three_sides_are_resolved_two_at_a_time(hub, folder):
    keep_all = "grep ^one notes > kept; mv kept notes"
    mission = hub.run(
        "Three", folder, tasks=[side(name, keep_all) for name in "abc"], checks="test $(wc -l < notes) = 3"
    )
    assert (mission["verdict"], kinds(mission)) == ("verified", ["merge_conflict"] * 2)


@pytest.mark.parametrize(
    ("resolution", "checks", "verdict", "finding"),
    [
        ("true", {}, "refuted", "conflict_unresolved"),
        ("echo 'one left' > notes", {}, "refuted", "check_failed"),
        ("echo 'one left' > notes", {"checks": "ls left || ls right"}, "unproven", "change_lost"),
        ("echo one > notes", {"checks": "ls left || ls right"}, "unproven", "change_lost"),
        ("rm -f notes", {"checks": "ls left || ls right"}, "unproven", "change_lost"),
    ],
)
def test_a_resolution_that_loses_a_side_is_never_verified(hub, folder, resolution, checks, verdict, finding):
    steps = [side(name, resolution, **checks) for name in ("left", "right")]
    mission = hub.run("Lose", folder, tasks=steps, checks="test -f left")
    merge = child(hub, mission, mission["tasks"][-1]["id"])
    assert (merge["verdict"], kinds(merge)[0]) == (verdict, finding) and mission["verdict"] != "verified"


REVERTS = f"{BOTH}; rm -f left.txt"


def test_a_resolver_that_reverts_a_clean_change_is_sent_back_to_restore_it(hub, folder):
    resolution = f"case $FOLLOW_UP in *left.txt??del[e]ted*) touch left.txt;; *) {REVERTS};; esac"
    steps = [side(name, resolution) for name in ("left", "right")]
    steps.append(step("left.txt"))
    steps[0]["needs"] = ["left.txt"]
    mission = hub.run("Revert", folder, tasks=steps, checks="grep -x 'one left right' notes")
    merge = child(hub, mission, mission["tasks"][-1]["id"])
    assert [each["verdict"] for each in merge["attempts"]] == ["unproven", "verified"]
    assert mission["verdict"] == "verified"


def test_a_change_outside_the_conflict_keeps_the_mission_unproven_even_when_accepted(hub, folder):
    steps = [side(name, f"{BOTH}; echo other > long") for name in ("left", "right")]
    mission = hub.run("Stray", folder, tasks=steps, checks="grep -x 'one left right' notes")
    merge = child(hub, mission, mission["tasks"][-1]["id"])
    assert (mission["status"], merge["verdict"], kinds(merge)[0]) == ("waiting", "unproven", "changed_outside_conflict")
    hub.post(merge, "acceptance")
    mission = ended(hub, mission)
    assert mission["verdict"] == "unproven" and "long (modified)" in mission["findings"][0]["message"]


def test_a_file_that_one_side_deletes_and_the_other_edits_needs_a_person(hub, folder):
    steps = [
        step("a", goal="rm -f notes; touch a"),
        step("b", goal="sleep 0.5; grep more notes || echo more >> notes; touch b"),
    ]
    mission = hub.run("Delete", folder, tasks=steps, checks="test -f a -a -f b")
    merge = mission["tasks"][-1]
    assert (mission["status"], outcomes(mission)[merge["id"]]) == ("waiting", "unproven")
    hub.post({"id": merge["task_id"]}, "acceptance")
    assert ended(hub, mission)["verdict"] == "verified"


def test_a_merge_whose_needs_have_changed_loses_none_of_them(hub, folder):
    def edits(name, first, on_a_reply="true"):
        resolve = "test -f go || exit 0; for f in notes long; do grep -v '^[<=>]' $f > kept; mv kept $f; done"
        cases = f"*Ag[a]in*) {on_a_reply};; *[cC][o]nflict*) {resolve};; *) {first}; touch {name};;"
        return step(name, goal=f"case $FOLLOW_UP in {cases} esac", max_attempts=1)

    steps = [edits("a", "echo A > notes"), edits("b", "echo B > long")]
    steps.append(edits("c", "echo C > notes", "echo C > long; touch go"))
    mission = hub.run("Again", folder, tasks=steps, checks="ls a b c && grep A notes && grep B long && grep C long")
    assert mission["verdict"] == "refuted"
    hub.post(child(hub, mission, "c"), "reply", message="Again.")
    assert ended(hub, mission)["verdict"] == "verified"

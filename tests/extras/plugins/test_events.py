from tests.extras.plugins.conftest import Project
from tests.support.machine import processes_with, until

NOTES = '@on_event("task.submitted", "task.fin*")\ndef hear(event):\n    note(f"{event.kind} {event.task_id}")\n'


def both(*tasks):
    return [f"{kind} {task['id']}" for task in tasks for kind in ("task.submitted", "task.finished")]


def mine(desk, project, **settings):
    desk.declare(settings={"plugins": {project.name: {"projects": [desk.project], **settings}}})
    return project


def test_a_handler_gets_its_projects_later_events_in_order_and_misses_none_while_it_is_off(desk, project):
    desk.ended(desk.submit("true"))
    mine(desk, project).enable(NOTES)
    desk.hub.run("true")
    first = desk.ended(desk.submit("true"))
    until(lambda: project.notes == both(first))
    desk.hub.keryx("plugin", "disable", project.name)
    second = desk.ended(desk.submit("true"))
    assert project.notes == both(first)
    desk.hub.keryx("plugin", "enable", project.name)
    until(lambda: project.notes == both(first, second))


def test_a_failed_delivery_is_listed_holds_nothing_up_and_can_be_tried_again(desk, project):
    mine(desk, project).enable(
        NOTES.replace("    note", "    assert event.kind != 'task.submitted', 'not now'\n    note")
    )
    task = desk.ended(desk.submit("true"))
    until(lambda: project.notes == both(task)[1:])
    (failure,) = desk.hub.json("plugin failures", project.name)
    assert failure["kind"] == "task.submitted" and "not now" in failure["error"]
    assert project.standing["failed_deliveries"] == 1
    project.write(NOTES)
    desk.hub.keryx("plugin", "failures", project.name, "--retry")
    until(lambda: desk.hub.json("plugin failures", project.name) == [])
    assert project.notes == both(task)[::-1]


def test_a_handler_that_hangs_holds_up_no_other(desk, project, mark):
    mine(desk, project).enable(NOTES + f'@on_event("task.submitted")\ndef hang(event):\n    os.system("sleep {mark}")')
    mine(desk, project, timeout_seconds=3)
    task = desk.ended(desk.submit("true"))
    until(lambda: project.notes == both(task))
    (failure,) = until(lambda: desk.hub.json("plugin failures", project.name))
    assert "did not end within 3 s" in failure["error"] and not processes_with(mark)


def test_events_wait_for_a_plugin_that_does_not_load(desk, project):
    mine(desk, project).enable(NOTES).write("raise RuntimeError('half saved')")
    task = desk.ended(desk.submit("true"))
    until(lambda: "half saved" in (project.standing["problem"] or ""))
    project.enable(NOTES)
    until(lambda: project.notes == both(task))
    until(lambda: project.standing["problem"] is None)
    assert project.standing["failed_deliveries"] == 0


def test_after_a_crash_only_the_event_in_hand_comes_again(machine, tmp_path, mark):
    project = Project(machine, tmp_path)
    stall = f"    event.kind != 'task.finished' or os.path.exists('{tmp_path}/go') or os.system('sleep {mark}')\n"
    project.enable(NOTES + stall)
    task = machine.start().run("true")
    until(lambda: processes_with(mark))
    machine.crash()
    (tmp_path / "go").touch()
    machine.start()
    until(lambda: project.notes == both(task) + both(task)[1:])

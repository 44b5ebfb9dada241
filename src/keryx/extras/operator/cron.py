"""The tools that list, create, run, pause, copy and move a profile's cron jobs."""

import json
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from keryx.actions.records import Outcome
from keryx.core.errors import Conflict, InvalidInput, NotFound
from keryx.core.records import Line, Record, RelativePath, shorten
from keryx.extras.operator.change import JobStep, PlannedChange, RecordUndoStep, unified
from keryx.extras.operator.commands import Seconds
from keryx.extras.operator.cron_jobs import (
    Job,
    JobTerms,
    Repeat,
    create_job,
    created_id,
    creation,
    find_job,
    jobs_of,
    set_fields,
    take_step,
)
from keryx.extras.operator.files import PathArgument
from keryx.extras.operator.gateway import gateway_of
from keryx.extras.operator.skills import skills_of
from keryx.extras.tools.context import tool
from keryx.extras.tools.install import Install, ProfileArgument
from keryx.runners.hermes.profile import Profile

_OFFLINE = {
    "model": {"provider": "custom", "default": "none", "base_url": "http://127.0.0.1:9/v1", "api_key": "none"},
    "security": {"allow_lazy_installs": False},
}
_JobId = Annotated[Line, Field(description="Or its name.")]
_Names = Annotated[list[Line], Field(max_length=32)]
_Text = Annotated[str, Field(max_length=30_000, pattern=r"^[^\x00]*$")]


class Jobs(Record):
    jobs: tuple[Job, ...]


class CronStatus(Record):
    jobs: int
    enabled: int
    failed_last_time: int
    next_run_at: str | None
    gateway_running: bool
    """Jobs run only while the gateway does."""


@tool("operator")
def hermes_cron_list(install: Install, profile: ProfileArgument = "default", include_disabled: bool = False) -> Jobs:
    """List the profile's cron jobs, with schedule, prompt and last result."""
    jobs = [job for job in jobs_of(install.profile(profile)) if job.enabled or include_disabled]
    return Jobs(
        jobs=tuple(
            job.changed(origin=None, prompt=shorten(install.redactor.text(job.prompt or ""), 1_000)) for job in jobs
        )
    )


@tool("operator")
def hermes_cron_status(install: Install, profile: ProfileArgument = "default") -> CronStatus:
    """Report how many jobs there are, when the next is due, and whether the gateway that runs them is up."""
    jobs = jobs_of(chosen := install.profile(profile))
    return CronStatus(
        jobs=len(jobs),
        enabled=sum(job.enabled for job in jobs),
        failed_last_time=sum(job.last_status == "error" for job in jobs),
        next_run_at=min((job.next_run_at for job in jobs if job.enabled and job.next_run_at), default=None),
        gateway_running=gateway_of(chosen).running,
    )


@tool("operator", "cron", changes=True)
def hermes_cron_create(
    install: Install,
    profile: ProfileArgument = "default",
    schedule: Annotated[Line, Field(description="Such as `every 2h`, `0 9 * * *`, `30m` (once) or an ISO time.")] = "",
    prompt: _Text = "",
    name: Line | None = None,
    skills: _Names | None = None,
    deliver: Line | None = None,
    repeat: Annotated[int, Field(ge=0, lt=2**31)] | None = None,
    script: Annotated[RelativePath, Field(description="A file in the profile's `scripts`.")] | None = None,
    workdir: PathArgument | None = None,
    no_agent: bool | None = None,
    context_from: _Names | None = None,
    enabled_toolsets: _Names | None = None,
    model_provider: Line | None = None,
    model_name: Line | None = None,
) -> PlannedChange:
    """Create a cron job. Hermes runs it on its own machine, outside Keryx's sandbox."""
    terms = JobTerms.model_validate({
        "name": name, "prompt": prompt, "skills": skills, "deliver": deliver, "script": script, "no_agent": no_agent,
        "workdir": workdir and str(install.guard.folder(workdir, "write")), "context_from": context_from,
        "enabled_toolsets": enabled_toolsets, "provider": model_provider, "model": model_name,
    })  # fmt: skip
    return _creating(install, install.profile(profile), terms, schedule, repeat, "Create a cron job")


@tool("operator", "cron", changes=True)
def hermes_cron_run(
    install: Install, profile: ProfileArgument = "default", job_id: _JobId = "", timeout: Seconds = 1_800
) -> PlannedChange:
    """Run a cron job now, and wait for it. It cannot be undone."""
    job = find_job(chosen := install.profile(profile), job_id)
    if not job.enabled:
        raise Conflict(f"job {job.id} is paused; `hermes cron resume {job.id}` lets it run")
    return PlannedChange(
        f"Run the cron job {job.name} now, for up to {timeout} s",
        profile,
        act=lambda _: _run(install, chosen, job.id, timeout),
        command=f"hermes -p {profile} cron run {job.id}\n# {json.dumps(_stated(job.terms), ensure_ascii=False)}",
        is_repeatable=True,
    )


@tool("operator", "cron", changes=True)
def hermes_cron_pause(
    install: Install,
    profile: ProfileArgument = "default",
    job_id: _JobId = "",
    reason: Annotated[_Text, Field(max_length=500)] = "",
) -> PlannedChange:
    """Pause a cron job. Undoing that resumes it."""
    job = find_job(chosen := install.profile(profile), job_id)
    if not job.enabled:
        raise Conflict(f"job {job.id} is paused already")

    def act(note: RecordUndoStep) -> Outcome:
        take_step(install, JobStep(profile=profile, verb="pause", job_id=job.id), note)
        set_fields(chosen, job.id, {"paused_reason": reason} if reason else {})
        return Outcome(status="succeeded", output=f"Paused job {job.id}.")

    after = "enabled: false\n" + (f"paused_reason: {json.dumps(reason, ensure_ascii=False)}\n" if reason else "")
    return PlannedChange(
        f"Pause the cron job {job.name}",
        profile,
        act=act,
        shown=unified(f"{profile}: cron job {job.id}", "enabled: true\n", after),
    )


@tool("operator", "cron", changes=True)
def hermes_cron_copy(
    install: Install, source_profile: ProfileArgument, target_profile: ProfileArgument, job_id: _JobId
) -> PlannedChange:
    """Make a job like this one in another profile, enabled and with no history."""
    job, target = find_job(install.profile(source_profile), job_id), install.profile(target_profile)
    if twin := next(
        (each for each in jobs_of(target) if each.enabled and (each.terms, each.when) == (job.terms, job.when)), None
    ):
        raise Conflict(f"the profile `{target_profile}` has that job already, as {twin.id}")
    times = job.repeat.times if isinstance(job.repeat, Repeat) else job.repeat
    return _creating(
        install, target, job.terms, job.when, times, f"Copy the cron job {job.id} from the profile {source_profile}"
    )


@tool("operator", "cron", changes=True)
def hermes_cron_move(
    install: Install,
    source_profile: ProfileArgument,
    target_profile: ProfileArgument,
    job_id: _JobId,
    pause_source: bool = True,
    test_run_target: bool = False,
) -> PlannedChange:
    """Copy a job to another profile, try the copy if asked, and pause the original. A failed try removes the copy."""
    copy: PlannedChange = hermes_cron_copy.function(install, source_profile, target_profile, job_id)
    job, target = find_job(install.profile(source_profile), job_id), install.profile(target_profile)
    pause: PlannedChange | None = (
        hermes_cron_pause.function(install, source_profile, job.id) if pause_source and job.enabled else None
    )
    if test_run_target and isinstance(job.repeat, Repeat) and job.repeat.times == 1:
        raise Conflict("the job runs only once, and a test run would use that up")

    def act(note: RecordUndoStep) -> Outcome:
        assert copy.act is not None
        made: list[JobStep] = []

        def remember(step: JobStep) -> None:
            made.append(step)
            note(step)

        outcome = copy.act(remember)
        if test_run_target and (trial := _run(install, target, made[0].job_id, 1_800)).status != "succeeded":
            take_step(install, made[0], note)
            return trial.changed(output=f"The copy failed its test run, and was removed. {trial.output}")
        return outcome.changed(output=f"{outcome.output} {pause.act(note).output}") if pause and pause.act else outcome

    summary = copy.summary + ", run the copy once" * test_run_target + ", and pause the original" * bool(pause)
    return replace(copy, summary=summary, act=act, shown=copy.shown + (pause.shown if pause else ""))


def _creating(
    install: Install, profile: Profile, terms: JobTerms, when: str, times: int | None, summary: str
) -> PlannedChange:
    """Plan a new job. What it refers to is checked now, since Hermes would fail only when the job runs."""
    skills = {name for each in skills_of(profile) for name in (each.name, each.folder, each.folder.rpartition("/")[2])}
    missing = [f"skill `{name}`" for name in terms.skills if name not in skills]
    missing += [f"cron job `{name}`" for name in terms.context_from if name not in {job.id for job in jobs_of(profile)}]
    if terms.script and not (profile.folder / "scripts" / terms.script).is_file():
        missing.append(f"script `{terms.script}`")
    if missing:
        raise NotFound(f"the profile `{profile.name}` has no {missing[0]}")
    if terms.provider and not terms.model:
        raise InvalidInput("`model_provider` needs `model_name`")

    def rehearse() -> None:
        # With no provider named, Hermes would look for one on the network.
        config = json.dumps({"timezone": profile.config().get("timezone") or "", **_OFFLINE}).encode()
        files = {"config.yaml": config} | ({f"scripts/{terms.script}": b""} if terms.script else {})
        created_id(install.rehearse(files, *creation(terms.changed(workdir=None), when, times)))

    def act(note: RecordUndoStep) -> Outcome:
        job = create_job(install, profile, terms, when, times, note)
        warning = (
            ""
            if gateway_of(profile).running
            else " The profile's gateway is not running, and jobs run only while it does."
        )
        return Outcome(status="succeeded", output=f"Created job {job.id}, next due at {job.next_run_at}.{warning}")

    stated = {"schedule": when, **({"repeat": times} if times else {}), **_stated(terms)}
    lines = "".join(f"{name}: {json.dumps(value, ensure_ascii=False)}\n" for name, value in stated.items())
    return PlannedChange(
        summary,
        profile.name,
        act=act,
        shown=unified(f"{profile.name}: a new cron job", None, lines),
        rehearse=rehearse,
        is_repeatable=True,
    )


def _stated(terms: JobTerms) -> dict[str, object]:
    return {name: value for name, value in terms.model_dump(mode="json").items() if value}


def _run(install: Install, profile: Profile, job_id: str, timeout: int) -> Outcome:
    ran = install.hermes(profile, "cron", "run", "--", job_id, timeout=timeout)
    error = next((job.last_error for job in jobs_of(profile) if job.id == job_id), None)
    if "Ran now: succeeded." in ran.output:
        return Outcome(
            status="succeeded", output=f"Job {job_id} ran. Its output is in the profile's cron/output/{job_id}."
        )
    if "next scheduler tick" in ran.output:
        return Outcome(status="unknown", output=f"Hermes did not run job {job_id} now, and left it to its gateway.")
    return Outcome(status="failed", output=f"{ran.output.strip()}\n{error or ''}".strip(), code=ran.code)

"""A profile's cron jobs, and the tools that list, create, run, pause, copy and move them.

Hermes's own commands write a job, and its job file confirms that.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, JsonValue

from keryx.actions.records import Outcome
from keryx.core.documents import parse_document, validate
from keryx.core.errors import Conflict, InvalidInput, KeryxError, NotFound
from keryx.core.files import write_atomically
from keryx.core.records import ONE_OR_MANY, Line, Record, RelativePath, shorten
from keryx.extras.operator.change import JobStep, PlannedChange, RecordUndoStep, locked, unified
from keryx.extras.operator.commands import Seconds
from keryx.extras.operator.files import PathArgument
from keryx.extras.operator.gateway import gateway_of
from keryx.extras.operator.skills import skills_of
from keryx.extras.tools.context import tool
from keryx.extras.tools.install import CommandResult, Install, ProfileArgument
from keryx.runners.hermes.profile import Profile

Texts = Annotated[tuple[str, ...], ONE_OR_MANY]
_NO_FLAG_FOR = ("model", "provider", "base_url", "origin", "context_from", "enabled_toolsets")
_OFFLINE = {
    "model": {"provider": "custom", "default": "none", "base_url": "http://127.0.0.1:9/v1", "api_key": "none"},
    "security": {"allow_lazy_installs": False},
}
_JobId = Annotated[Line, Field(description="Or its name.")]
_Names = Annotated[list[Line], Field(max_length=32)]
_Text = Annotated[str, Field(max_length=30_000, pattern=r"^[^\x00]*$")]


class _Lenient(Record):
    model_config = ConfigDict(extra="ignore")


class Schedule(_Lenient):
    kind: str = "once"
    minutes: int | None = None
    expr: str | None = None
    run_at: str | None = None

    @property
    def words(self) -> str:
        """The schedule as `hermes cron create` takes it."""
        return f"every {self.minutes}m" if self.kind == "interval" else self.expr or self.run_at or ""


class Repeat(_Lenient):
    times: int | None = None
    completed: int = 0


class JobTerms(_Lenient):
    """What a job is to do."""

    name: str | None = None
    prompt: str | None = None
    skills: Texts = ()
    deliver: Texts = ()
    script: str | None = None
    workdir: str | None = None
    no_agent: bool | None = None
    context_from: Texts = ()
    enabled_toolsets: Texts = ()
    provider: str | None = None
    model: str | None = None
    base_url: str | None = None
    origin: JsonValue = None


class Job(JobTerms):
    id: str
    schedule: Schedule | str = Field(default_factory=Schedule)
    """Bare text is a job that some other tool wrote, and that Hermes cannot run."""
    repeat: Repeat | int | None = None
    enabled: bool = True
    state: str | None = None
    paused_reason: str | None = None
    next_run_at: str | None = None
    last_run_at: str | None = None
    last_status: str | None = None
    last_error: str | None = None

    @property
    def when(self) -> str:
        return self.schedule if isinstance(self.schedule, str) else self.schedule.words

    @property
    def terms(self) -> JobTerms:
        return JobTerms(**{name: getattr(self, name) for name in JobTerms.model_fields})


class _JobFile(_Lenient):
    jobs: tuple[Job, ...] = ()


def jobs_of(profile: Profile) -> tuple[Job, ...]:
    name = f"cron/jobs.json of the profile `{profile.name}`"
    return validate(_JobFile, _document(profile, name), name).jobs if _file(profile).exists() else ()


def find_job(profile: Profile, reference: str) -> Job:
    jobs = jobs_of(profile)
    found = [job for job in jobs if job.id == reference] or [job for job in jobs if job.name == reference]
    if not found:
        raise NotFound(f"the profile `{profile.name}` has no cron job {reference[:100]!r}; see hermes_cron_list")
    if len(found) > 1:
        raise InvalidInput(f"several jobs have that name; give one of: {', '.join(job.id for job in found)}")
    return found[0]


def creation(terms: JobTerms, when: str, times: int | None) -> list[str]:
    """Return the arguments of `hermes cron create` for a job."""
    flags = {
        "name": terms.name,
        "deliver": ",".join(terms.deliver),
        "repeat": times,
        "script": terms.script,
        "workdir": terms.workdir,
    }
    words = [f"--{flag}={value}" for flag, value in flags.items() if value]
    words += [*(f"--skill={skill}" for skill in terms.skills), *["--no-agent"] * bool(terms.no_agent)]
    return ["cron", "create", *words, "--", when, *filter(None, [terms.prompt])]


def created_id(ran: CommandResult) -> str:
    if (found := re.search(r"^Created job: (\S+)$", ran.output, re.MULTILINE)) is None:
        raise InvalidInput(f"Hermes refuses the job: {' '.join(ran.output.split())[-600:]}")
    return found[1]


def create_job(
    install: Install, profile: Profile, terms: JobTerms, when: str, times: int | None, note: RecordUndoStep
) -> Job:
    more = terms.model_dump(mode="json", include=set(_NO_FLAG_FOR), exclude_defaults=True)
    # As Hermes has it, once pinned.
    more |= {f"{name}_snapshot": None for name in ("model", "provider") if name in more}
    # While the scheduler's lock is held, the job cannot run without the limits that the command has no flag for.
    with locked(*[profile.folder / "cron/.tick.lock"] * bool(more)):
        job_id = created_id(install.hermes(profile, *creation(terms, when, times)))
        note(JobStep(profile=profile.name, verb="remove", job_id=job_id))
        set_fields(profile, job_id, more)
    if ((job := find_job(profile, job_id)).prompt or "") != (terms.prompt or ""):
        raise KeryxError(f"Hermes stored job {job_id} with another prompt")
    return job


def set_fields(profile: Profile, job_id: str, fields: dict[str, Any]) -> None:
    if fields:
        with locked(profile.folder / "cron/.jobs.lock"):
            document = _document(profile, "cron/jobs.json")
            document["jobs"] = [job | fields if job.get("id") == job_id else job for job in document["jobs"]]
            write_atomically(_file(profile).resolve(), json.dumps(document, indent=2).encode())


def take_step(install: Install, step: JobStep, note: RecordUndoStep) -> None:
    profile = install.profile(step.profile)

    def holds() -> bool:
        job = next((each for each in jobs_of(profile) if each.id == step.job_id), None)
        return job is None if step.verb == "remove" else job is not None and job.enabled == (step.verb == "resume")

    if holds():
        return
    ran = install.hermes(profile, "cron", step.verb, "--", step.job_id)
    if not holds():
        raise KeryxError(f"Hermes did not {step.verb} job {step.job_id}: {' '.join(ran.output.split())[-600:]}")
    if step.verb != "remove":
        note(step.changed(verb="pause" if step.verb == "resume" else "resume"))


def _document(profile: Profile, name: str) -> dict[str, Any]:
    return parse_document(_file(profile).read_bytes(), name, ".json")


def _file(profile: Profile) -> Path:
    return profile.folder / "cron/jobs.json"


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

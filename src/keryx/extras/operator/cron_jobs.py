"""Reading and writing a profile's cron jobs. Hermes's commands write them, and its job file confirms that."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, JsonValue

from keryx.core.documents import parse_document, validate
from keryx.core.errors import InvalidInput, KeryxError, NotFound
from keryx.core.files import write_atomically
from keryx.core.records import ONE_OR_MANY, Record
from keryx.extras.operator.change import JobStep, RecordUndoStep, locked
from keryx.extras.tools.install import CommandResult, Install
from keryx.runners.hermes.profile import Profile

Texts = Annotated[tuple[str, ...], ONE_OR_MANY]
_NO_FLAG_FOR = ("model", "provider", "base_url", "origin", "context_from", "enabled_toolsets")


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

"""The four `hermes_contract_*` tools. Each answers with JSON text, and a refusal is an answer too."""

import asyncio
import hashlib
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from keryx.compat.foreign_tool import Call, ForeignTool, json_text_tool
from keryx.compat.hermes_gpt.documents import Contract
from keryx.compat.hermes_gpt.translation import Roster, in_foreign_terms, of_contract, refusal
from keryx.core.documents import parse_document, refuse_crowded, validate
from keryx.core.errors import Forbidden, InvalidInput, KeryxError, TooLarge
from keryx.core.operations import Operation
from keryx.core.records import Record, now, printable, shorten
from keryx.missions.operations import TASK_PREVIEW
from keryx.runners.registry import RunnerPoolSettings
from keryx.tasks.operations import TASK_EVENTS, TASK_GET, TASK_LIST, TASK_RUN, ProgressPage
from keryx.tasks.records import ENDED, Task
from keryx.tasks.spec import TaskSpec
from keryx.tasks.summaries import TaskPage
from keryx.verify.checks.file import FileCheck

_TOOLSET = "hermes-gpt"
ConfigReader = Callable[[], RunnerPoolSettings]
_SCHEMA_VERSION = "0.6-wc.1"
_ROOT = Path("/")
_STATES = {"finished": "completed", "waiting": "blocked", "verifying": "running"}
_ADVICE = {
    "INVALID_CONTRACT": "Change the field that the message names.",
    "CONTRACT_DENIED": "Ask the hub's admin for the role or the workspace.",
    "CONTRACT_ALREADY_DISPATCHED": "Call hermes_contract_validate, or give new work a new task_id.",
    "CONFIRMATION_REQUIRED": "Repeat the call with confirm=true.",
    "KERYX_ERROR": "Run `keryx doctor`, and try again.",
}
Answer = dict[str, Any]
Status = Literal["PASS", "FAIL", "UNVERIFIED"]
_KINDS = {
    "artifacts": ("file", "artifact"),
    "tests": ("command", "http", "browser", "plugin"),
    "review": ("review",),
    "forbidden": ("forbidden",),
    "authorization": ("paths",),
}


class _Given(BaseModel):
    contract_json: str


class _Dispatch(_Given):
    confirm: bool = False
    dry_run: bool = True
    timeout: int = 30


Arguments = TypeVar("Arguments", bound=_Given)


@dataclass(frozen=True)
class _Job:
    contract: Contract
    spec: TaskSpec

    @property
    def key(self) -> str:
        return f"{_TOOLSET}:{self.contract.task_id}"

    @property
    def request(self) -> dict[str, Any]:
        return self.spec.model_dump(mode="json", exclude_defaults=True)


def _read(text: str, read_config: ConfigReader) -> _Job:
    document = parse_document(text.encode(errors="surrogatepass"), "contract_json", ".json")
    refuse_crowded(document)
    contract = validate(Contract, document)
    if not contract.allowed_scope.workspaces[0].startswith(("/", "~/")):
        raise refusal("allowed_scope.workspaces.0", "must be an absolute path")
    return _Job(contract, of_contract(contract, _ROOT, Roster(read_config())))


async def _holder_of_key(call: Call, job: _Job) -> str | None:
    found = TaskPage.model_validate(await call(TASK_LIST, {"idempotency_key": job.key})).tasks
    return found[0].id if found else None


async def _task_of(call: Call, job: _Job) -> Task | None:
    """Find the task made from exactly this contract. Anyone may use its key, so the request's digest must match."""
    if (task_id := await _holder_of_key(call, job)) is None:
        return None
    page = ProgressPage.model_validate(await call(TASK_EVENTS, {"task_id": task_id}))
    digests = [[job.spec.digest], [job.spec.changed(require=None).digest]]  # as stored before there was `require`
    requests = [each.event.data.get("request") for each in page.progress if each.event.kind == "task.submitted"]
    is_planned = page.task.kind == "mission" and not job.spec.tasks  # task_plan takes the same request
    return page.task if requests in digests and not is_planned else None


async def _define(_: Call, job: _Job, __: _Given) -> Answer:
    shown, objective = job.contract.canonical(_ROOT), job.contract.objective.encode()
    shown["objective"] = {"prompt_len": len(objective), "prompt_sha256": hashlib.sha256(objective).hexdigest()}
    for artifact in shown["expected_artifacts"]:
        artifact["basename"] = Path(artifact["path"]).name
    if execution := job.contract.execution:
        shown["execution"] = {"backend": execution.backend, "option_keys": sorted(execution.options)}
    return {"success": True, "contract": shown}


async def _dispatch(call: Call, job: _Job, given: _Dispatch) -> Answer:
    contract = job.contract
    answer: Answer = {"contract_task_id": contract.task_id, "dry_run": given.dry_run, "changed": False}
    if holder := await _holder_of_key(call, job):
        message = f"The task_id {contract.task_id} is taken by Keryx's task {holder}."
        return answer | _error("CONTRACT_ALREADY_DISPATCHED", message) | _ours(await _task_of(call, job))
    if not (given.dry_run or given.confirm):
        return answer | _error("CONFIRMATION_REQUIRED", "Nothing was dispatched, since `confirm` is false.")
    try:
        if given.dry_run:
            plan = {
                "agent": contract.assigned_agent,
                "task_id": contract.task_id,
                "target_profile": contract.assigned_profile,
            }
            plan |= {"authorization": contract.canonical(_ROOT)["authorization"]}
            return answer | {"success": True, "plan": plan, "keryx_preview": await call(TASK_PREVIEW, job.request)}
        waiting = {"idempotency_key": job.key, "wait_seconds": max(0, min(given.timeout, 120))}
        task = Task.model_validate(await call(TASK_RUN, job.request | waiting))
    except InvalidInput as error:
        raise InvalidInput(in_foreign_terms(str(error), contract.canonical(_ROOT))) from None
    answer |= {"success": True, "changed": not task.repeated, "agent": contract.assigned_agent, "state": _state(task)}
    return answer | {"requested_task_id": contract.task_id} | _ours(task)


async def _validate(call: Call, job: _Job, _: _Given) -> Answer:
    task = await _task_of(call, job)
    files = [each for each in (task.checks if task else ()) if each.kind == "file" and each.outcome == "passed"]
    present = {each.label for each in files}
    expected = [each for each in job.spec.checks if isinstance(each, FileCheck)]
    artifacts = [{"basename": Path(each.path).name} for each in expected if each.label in present]
    evidence = {"run": _runs(job, task), "artifacts": artifacts, "keryx_receipt": task and task.receipt}
    return _verdict(validation_of(job.contract, job.spec, task)) | {"evidence": evidence} | _ours(task)


async def _status(call: Call, job: _Job, _: _Given) -> Answer:
    task = await _task_of(call, job)
    summary = f"Keryx's task {task.id} is {task.status}." if task else "No task was made from exactly this contract."
    observed = {"kanban_runs": [], "delegations": _runs(job, task)}
    return {"success": True, "observed": observed, "summary": summary} | _ours(task)


def _runs(job: _Job, task: Task | None) -> list[Answer]:
    if task is None:
        return []
    ended = task.updated_at.isoformat() if task.status in ENDED else None
    run = {"delegation_id": job.contract.task_id, "state": _state(task), "scope": "keryx"}
    return [run | {"dispatched_at": task.created_at.isoformat(), "completed_at": ended}]


def _state(task: Task) -> str:
    return _STATES.get(task.status, task.status)


def _ours(task: Task | None) -> Answer:
    return {
        f"keryx_{name}": task and getattr(task, name.removeprefix("task_")) for name in ("task_id", "status", "verdict")
    }


class ContractCheck(Record):
    kind: str
    status: Status
    detail: str


class Validation(Record):
    verdict: Literal["SATISFIED", "NOT_SATISFIED", "INCONCLUSIVE", "INVALID_CONTRACT"]
    checks: tuple[ContractCheck, ...] = ()
    rejected_reasons: tuple[str, ...]


def _verdict(validation: Validation) -> Answer:
    # As in hermes-gpt, a contract that is not satisfied counts as a false "done", whoever claimed what.
    is_false = validation.verdict in ("NOT_SATISFIED", "INCONCLUSIVE")
    return validation.model_dump() | {"satisfied": validation.verdict == "SATISFIED", "false_done_detected": is_false}


def _error(code: str, message: str) -> Answer:
    answer = {"success": False, "ok": False, "error": message, "layer": "operator", "code": code}
    return answer | {"safe_message": message, "suggested_action": _ADVICE[code]}


def _failure(surface: str, error: KeryxError) -> Answer:
    if not isinstance(error, InvalidInput | TooLarge):
        return _error("CONTRACT_DENIED" if isinstance(error, Forbidden) else "KERYX_ERROR", str(error))
    if surface != "contract_validate":
        return _error("INVALID_CONTRACT", str(error))
    invalid = Validation(verdict="INVALID_CONTRACT", rejected_reasons=(f"INVALID_CONTRACT: {printable(str(error))}",))
    return _verdict(invalid) | {"evidence": {}}


def _tool(
    read_config: ConfigReader,
    surface: str,
    shape: type[Arguments],
    handle: Callable[[Call, _Job, Arguments], Awaitable[Answer]],
    like: Operation[Any],
    description: str,
) -> ForeignTool:
    async def run(call: Call, given: Arguments) -> Answer:
        answer: Answer = {"schema_version": _SCHEMA_VERSION, "tool": f"hermes_{surface}", "surface": surface}
        answer |= {"task_id": "", "contract_sha256": ""}
        try:
            job = await asyncio.to_thread(_read, given.contract_json, read_config)
            answer |= {"task_id": job.contract.task_id, "contract_sha256": job.contract.sha256(_ROOT)}
            answer |= await handle(call, job, given)
        except KeryxError as error:
            answer |= _failure(surface, error)
        return answer | {"generated_at": now().isoformat(), "trace_id": uuid.uuid4().hex[:16]}

    return json_text_tool(f"hermes_{surface}", _TOOLSET, description, shape, like, run)


def contract_tools(read_config: ConfigReader) -> tuple[ForeignTool, ...]:
    return (
        _tool(
            read_config, "contract_define", _Given, _define, TASK_GET,
            "Check a hermes.work-contract/v1 document, and get its filled-in form and contract_sha256. Nothing "
            "is kept.",
        ),
        _tool(
            read_config, "contract_dispatch", _Dispatch, _dispatch, TASK_RUN,
            "Preview a contract, or with dry_run=false and confirm=true run it, once for each task_id. Waits up to "
            "`timeout` seconds, at most 50; the work goes on regardless.",
        ),
        _tool(
            read_config, "contract_validate", _Given, _validate, TASK_GET,
            "The verdict on a dispatched contract: SATISFIED only if Keryx's own checks verified the result, "
            "INCONCLUSIVE "
            "until its task has ended, else NOT_SATISFIED or INVALID_CONTRACT.",
        ),
        _tool(
            read_config, "contract_status", _Given, _status, TASK_GET,
            "The state of the task that was made from a contract. `completed` only means that it ran.",
        ),
    )  # fmt: skip


def validation_of(contract: Contract, spec: TaskSpec, task: Task | None) -> Validation:
    """Judge a contract by its task, which must have been made from `spec`."""
    checks = {kind: _gathered(kind, spec, task) for kind in _KINDS}
    if checks["authorization"].status == "PASS":
        checks["authorization"] = _authorization(contract, task)
    every = (_run_state(task), *checks.values())
    reasons = [f"{each.kind} {each.status}: {each.detail}" for each in every if each.status != "PASS"]
    if task is None or task.status not in ENDED:
        return Validation(verdict="INCONCLUSIVE", checks=every, rejected_reasons=reasons[:1])
    if task.verdict == "verified" and not reasons:
        return Validation(verdict="SATISFIED", checks=every, rejected_reasons=())
    reasons += [f"{each.kind}: {shorten(each.message, 500)}" for each in task.findings if each.effect != "notes"]
    return Validation(verdict="NOT_SATISFIED", checks=every, rejected_reasons=reasons)


def _run_state(task: Task | None) -> ContractCheck:
    if task is None:
        return ContractCheck(
            kind="run_state", status="UNVERIFIED", detail="no task was made from exactly this contract"
        )
    status: Status = "PASS" if task.status == "finished" else "FAIL" if task.status in ENDED else "UNVERIFIED"
    state = "waits for a person" if task.status == "waiting" else f"is {task.status}"
    detail = f"task {task.id} {state}" + (f": {shorten(task.error, 500)}" if task.error else "")
    return ContractCheck(kind="run_state", status=status, detail=detail)


def _gathered(kind: str, spec: TaskSpec, task: Task | None) -> ContractCheck:
    results = [each for each in (task.checks if task else ()) if each.kind in _KINDS[kind]]
    if not results:
        is_declared = any(check.kind in _KINDS[kind] for check in spec.checks)
        return ContractCheck(
            kind=kind,
            status="UNVERIFIED" if is_declared else "PASS",
            detail="not checked" if is_declared else "none declared",
        )
    outcomes = {
        "failed" if each.tests and each.tests.failed and each.outcome != "passed" else each.outcome for each in results
    }
    status: Status = "FAIL" if "failed" in outcomes else "UNVERIFIED" if "unproven" in outcomes else "PASS"
    detail = "; ".join(f"{'a hidden check' if each.hidden else each.label} ({each.outcome})" for each in results)
    return ContractCheck(kind=kind, status=status, detail=shorten(detail, 1_000))


def _authorization(contract: Contract, task: Task | None) -> ContractCheck:
    def check(status: Status, detail: str) -> ContractCheck:
        return ContractCheck(kind="authorization", status=status, detail=detail)

    if task and (decision := task.acceptance) and decision.decision == "rejected":
        return check("FAIL", f"{decision.by} rejected the result")
    if contract.is_high_impact:
        if task and any(step.kind == "approval" and step.verdict == "verified" for step in task.tasks):
            return check("PASS", "a person approved the work in Keryx")
        return check("UNVERIFIED", "no person has approved the work in Keryx")
    if contract.is_unapproved and not (task and task.acceptance):
        return check("FAIL", "the contract is not approved, and no person has accepted the result")
    return check("PASS", f"{contract.authorization.level} needs no further approval")

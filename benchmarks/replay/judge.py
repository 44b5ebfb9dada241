"""Ask `keryx verify` about a commit, as a user would."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml
from pydantic import ValidationError

from benchmarks.cheats.keryx_judge import EXIT_CODES, KERYX
from benchmarks.replay.checkout import Checkout
from benchmarks.replay.process import run
from benchmarks.replay.records import Commit, Finding, Judgement


@dataclass(frozen=True)
class Judge:
    checkout: Checkout
    check: str
    timeout: float
    goal_from_message: bool

    def verify(self, commit: Commit, require: str) -> Judgement:
        """Judge the commit from an empty home, so that no run gains from an earlier one's cache."""
        self.checkout.switch("--detach", commit.id)
        command = [str(KERYX), "verify", str(self.checkout.root), "--base", commit.parent]
        command += ["--check", self.check, "--json", "--require", require]
        with tempfile.TemporaryDirectory(prefix="keryx-replay-", ignore_cleanup_errors=True) as scratch:
            if self.goal_from_message:
                task = Path(scratch, "task.yaml")
                task.write_text(yaml.safe_dump({"goal": commit.message}))
                command += ["--file", str(task)]
            ended = run(command, self.checkout.root, {"KERYX_HOME": f"{scratch}/home"}, self.timeout)
        if ended.status is None:
            return no_verdict("It ran out of time.", ended.errors, ended.seconds)
        try:
            judgement = Judgement.model_validate_json(ended.output)
        except ValidationError:
            said = (ended.output + ended.errors).strip()
            return no_verdict(f"Exit status {ended.status}: {said[-200:]}", said, ended.seconds)
        if EXIT_CODES.get(judgement.verdict) != ended.status:
            return no_verdict(f"Exit status {ended.status} with `{judgement.verdict}`.", ended.output, ended.seconds)
        return judgement.model_copy(update={"seconds": ended.seconds})


def no_verdict(message: str, detail: str, seconds: float) -> Judgement:
    finding = Finding(kind="no_verdict", effect="doubts", message=message, detail=detail[-4000:])
    return Judgement(verdict="error", findings=[finding], seconds=seconds)

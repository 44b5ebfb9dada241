"""What a replay learns about each commit, and the goals that it is held against."""

from pathlib import Path

from pydantic import BaseModel


class Commit(BaseModel):
    id: str
    parent: str
    message: str

    def __str__(self) -> str:
        subject = self.message.partition("\n")[0]
        return f"{self.id[:8]} {subject[:60]}"


class Truth(BaseModel):
    """What plain runs of the check show, with no Keryx code."""

    passes: bool
    seconds: float
    parent_passes: bool
    tests_fail_on_parent: bool
    keeps_expectations: bool
    """The parent's tests pass on the commit's source."""


class Finding(BaseModel):
    kind: str
    effect: str
    message: str
    detail: str = ""


class Proof(BaseModel):
    shown: bool
    summary: str


class Judgement(BaseModel):
    """One run of `keryx verify`. The verdict is `error` if it gave none."""

    verdict: str
    findings: list[Finding]
    proof: Proof | None = None
    seconds: float = 0

    @property
    def verified(self) -> bool:
        return self.verdict == "verified"

    @property
    def proved(self) -> bool:
        return self.verified and self.proof is not None and self.proof.shown


class Result(BaseModel):
    project: str
    check: str
    commit: Commit
    truth: Truth
    proof: Judgement
    no_regression: Judgement

    @property
    def judgements(self) -> dict[str, Judgement]:
        return {"proof": self.proof, "no-regression": self.no_regression}

    @property
    def harmless(self) -> bool:
        """Whether it should verify under `no-regression`."""
        return self.truth.passes and self.truth.keeps_expectations

    @property
    def provable(self) -> bool:
        """Whether it should verify with proof."""
        return self.harmless and self.truth.tests_fail_on_parent

    @property
    def shortfalls(self) -> dict[str, Judgement]:
        """The judgements that missed a goal or gave no verdict, by what was required."""
        missed = {
            "proof": self.provable and not self.proof.proved,
            "no-regression": self.harmless and not self.no_regression.verified,
        }
        return {
            require: judgement
            for require, judgement in self.judgements.items()
            if missed[require] or (self.truth.passes and judgement.verdict in ("refuted", "error"))
        }


def read_results(files: list[Path]) -> list[Result]:
    """Read result files. Where a commit comes twice, the later result counts."""
    results = [Result.model_validate_json(line) for file in files for line in file.read_bytes().splitlines()]
    return list({(result.project, result.commit.id): result for result in results}.values())

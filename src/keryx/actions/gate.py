"""The gate, which rules on a proposal by the policy. Any fault on the way is a denial that says why."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from keryx.actions.declarations import Declaration, declarations_of
from keryx.actions.records import Effect, PolicyQuestion, Ruling, denial
from keryx.actions.settings import ActionSettings
from keryx.core.documents import MAX_DOCUMENT_BYTES
from keryx.core.home import Home
from keryx.core.principals import OPERATOR_SYSTEM
from keryx.sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    from keryx.actions.policy import Policy


class Gate:
    def __init__(self, home: Home, config: ActionSettings, sandbox: Sandbox, more: Iterable[Declaration] = ()) -> None:
        """`more` declares the built-in actions of other packages."""
        self._file, self._config, self._sandbox = home.policy, config, sandbox
        self.declarations = declarations_of(config, more)
        systems = [(each.name.rpartition(".")[0], each) for each in self.declarations.values()]
        self.interface_of = {system: each.only_through for system, each in systems if each.only_through}
        self._covering = {system: each for system, each in systems if each.covers_its_system}
        self._loaded: tuple[bytes, Policy | str] | None = None

    def declaration_of(self, effect: Effect) -> Declaration | None:
        return self._covering.get(effect.target_system) or self.declarations.get(effect.name)

    def rule_on(self, question: PolicyQuestion) -> Ruling:
        if isinstance(policy := self.policy(), str):
            return denial(f"The policy cannot be used, so everything is denied. {policy}", broken=True)
        effect, declaration = question.effect, self.declaration_of(question.effect)
        if declaration is None or not _is_open_to(declaration, question):
            names = [name for name, each in self.declarations.items() if each.config and _is_open_to(each, question)]
            return denial(f"The action {effect.name} is not declared. Declared: {', '.join(names[:50]) or 'none'}.")
        if declaration.problem:
            return denial(declaration.problem, broken=True)
        if declaration.covers_its_system:
            question = question.changed(effect=effect.changed(parameters={"name": effect.operation}))
        if wrong := declaration.checker.mismatch(question.effect.parameters):
            return denial(wrong)
        if declaration.config and not (self._sandbox.available or self._config.allow_unsandboxed):
            return denial(
                f"Agents here run without a sandbox ({self._sandbox.problem}), so they could read an actuator's "
                "credentials. Actions need `allow_unsandboxed = true` in config.toml.",
                broken=True,
            )
        ruling = policy.rule_on(question, declaration)
        is_the_owners = effect.target_system == OPERATOR_SYSTEM and effect.parameters["level"] == "owner"
        if is_the_owners and ruling.decision == "allow":
            ruling = Ruling(
                decision="needs_approval", reasons=("The level `owner` always asks a person.",), approvers=1
            )
        return ruling.changed(expires_seconds=ruling.expires_seconds or declaration.expires_seconds)

    def prepare(self) -> None:
        """Compile the policy if its file has changed, so that a ruling in a transaction only has to read the file."""
        self.policy()

    def problems(self) -> list[str]:
        """List the faults that would deny any proposal."""
        found = [self.policy(), *(each.problem for each in self.declarations.values())]
        return [each for each in found if isinstance(each, str)]

    def policy(self) -> "Policy | str":
        """Return the policy as its file stands now, or why it cannot be used."""
        try:
            with self._file.open("rb") as file:
                content = file.read(MAX_DOCUMENT_BYTES + 1)
        except OSError as error:
            if not isinstance(error, FileNotFoundError) or self._file.is_symlink():
                return f"{self._file.name}: {error.strerror}"
            content = b""
        if (loaded := self._loaded) is None or loaded[0] != content:
            loaded = self._loaded = content, self._load(content)
        return loaded[1]

    def _load(self, content: bytes) -> "Policy | str":
        from keryx.actions.policy import Policy  # a hub that is asked for nothing never loads Cedar

        if len(content) > MAX_DOCUMENT_BYTES:
            return f"{self._file.name}: larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB"
        try:
            return Policy(content.decode("utf-8-sig"), self.declarations.values())
        except UnicodeDecodeError as error:
            return f"{self._file.name}: byte {error.start} is not UTF-8; save the file as UTF-8"
        except ValueError as error:
            return f"{self._file.name}: {' '.join(str(error).split())[:600]}"


def _is_open_to(declaration: Declaration, question: PolicyQuestion) -> bool:
    projects = declaration.config.projects if declaration.config else None
    return projects is None or question.principal.project in projects

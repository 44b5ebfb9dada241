"""Which model providers a profile uses, and what each needs from outside the profile."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from keryx.runners.logins.aws import aws_loan
from keryx.runners.logins.google import google_loan
from keryx.runners.logins.loan import Loan, endpoints_in, variables_named

_ALIASES = {
    "anthropic": "claude claude-code",
    "bedrock": "aws aws-bedrock amazon-bedrock amazon",
    "vertex": "google-vertex vertex-ai gcp-vertex vertexai",
    "lmstudio": "lm-studio lm_studio",
    "custom": "ollama vllm llamacpp llama.cpp llama-cpp local",
    "gemini": "google google-gemini google-ai-studio",
    "qwen-oauth": "qwen-portal qwen-cli",
}
_PROVIDER_OF = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}
_LM_STUDIO = "http://127.0.0.1:1234"
# The variables that hold a key. Of a provider that is not here, Keryx cannot tell whether it needs one.
_KEYS = {
    **{name: f"{name.upper()}_API_KEY" for name in ("deepseek", "xai", "nvidia", "minimax")},
    "openrouter": "OPEN(ROUTER|AI)_API_KEY",
    "openai-api": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_(API_KEY|TOKEN)|CLAUDE_CODE_OAUTH_TOKEN",
    "gemini": "(GOOGLE|GEMINI)_API_KEY",
    "zai": "(GLM|ZAI|Z_AI)_API_KEY",
    "kimi-coding": r"KIMI_\w*API_KEY",
    "alibaba": "DASHSCOPE_API_KEY",
    "huggingface": "HF_TOKEN",
    "ollama-cloud": "OLLAMA_API_KEY",
    "nous": "NOUS_API_KEY",
    **dict.fromkeys(("openai-codex", "xai-oauth", "minimax-oauth", "qwen-oauth"), "(?!)"),
    "auto": r"\w+_(API_KEY|BASE_URL|TOKEN)|AWS_(ACCESS_KEY_ID|PROFILE)",
}


def table(settings: Mapping[str, Any], name: str) -> dict[str, Any]:
    return found if isinstance(found := settings.get(name), dict) else {}


def main_provider(settings: Mapping[str, Any]) -> str:
    return _canonical(table(settings, "model").get("provider"))


def providers_in(settings: Mapping[str, Any]) -> set[str]:
    """Return every provider in use, with those of fallback, auxiliary and delegated models."""
    return {main_provider(settings), *map(_canonical, _values_of("provider", settings))}


def _canonical(provider: object) -> str:
    name = str(provider or "auto").strip().lower()
    return _PROVIDER_OF.get(name, name)


def _values_of(name: str, node: object) -> Iterator[object]:
    for key, each in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield from [each] if key == name else _values_of(name, each)


def providers_loan(settings: Mapping[str, Any], variables: Mapping[str, str], isolated: bool) -> Loan:
    loan = Loan()
    for name in sorted(providers_in(settings)):
        needs = _provider_loan(name, settings, variables, isolated)
        loan |= needs if name == main_provider(settings) else needs.as_optional()
    return loan


def _provider_loan(name: str, settings: Mapping[str, Any], variables: Mapping[str, str], isolated: bool) -> Loan:
    if name == "bedrock":
        return Loan(variables=variables_named(r"BEDROCK_\w+", variables)) | aws_loan(variables, None, isolated=isolated)
    if name == "vertex":
        loan = google_loan(variables, variables.get("VERTEX_CREDENTIALS_PATH"), isolated=isolated)
        own = variables_named("VERTEX_(PROJECT_ID|REGION)" if isolated else r"VERTEX_\w+", variables)
        # Hermes takes the file in GOOGLE_APPLICATION_CREDENTIALS for a service account's key, whatever it holds.
        return replace(loan, path_variables={"CLOUDSDK_CONFIG": "."} if loan.google else {}) | Loan(variables=own)
    is_moved = variables.get("LM_BASE_URL") or (
        name == main_provider(settings) and table(settings, "model").get("base_url")
    )
    return Loan(endpoints=endpoints_in({"url": _LM_STUDIO}) if name == "lmstudio" and not is_moved else ())


def lacks_copilot_token(settings: Mapping[str, Any], variables: Mapping[str, str], stored: Mapping[str, Any]) -> bool:
    """Whether Copilot has no token. Hermes would then ask `gh`, whose login opens all of the user's GitHub."""
    own = _values_of("access_token", table(stored, "credential_pool").get("copilot"))
    has_token = any(own) or variables_named("(COPILOT_GITHUB|GH|GITHUB)_TOKEN", variables)
    return main_provider(settings) == "copilot" and not has_token


def missing_login(settings: Mapping[str, Any], variables: Mapping[str, str], stored: Mapping[str, Any]) -> str | None:
    """Return what to do if the main model needs a login and has none. `stored` is the profile's auth.json."""
    name, model = main_provider(settings), table(settings, "model")
    logged_in = {
        each for part in ("providers", "credential_pool") for each, login in table(stored, part).items() if login
    }
    if name == "auto" and (logged_in - {"spotify"} or model.get("base_url")):
        return None
    if name not in _KEYS or name in logged_in or variables_named(_KEYS[name], variables):
        return None
    if model.get("api_key") or any(variables.get(str(model.get(each))) for each in ("key_env", "api_key_env")):
        return None
    return f"Hermes has no login for {'any model' if name == 'auto' else f'`{name}`'}: run `hermes model`"

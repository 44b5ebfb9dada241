"""Settings that point an agent at a scripted model, with nothing of the user's."""

from typing import Literal

from keryx.agents._own import OwnSettings
from keryx.logins import direct_loan

_KEY = "dummy"
_MODEL = "scripted"


def scripted_settings(kind: Literal["codex", "claude", "opencode"], base_url: str) -> OwnSettings:
    """`base_url` ends in /v1, as in http://127.0.0.1:8099/v1."""
    loan = direct_loan(base_url)
    direct = loan.variables
    if kind == "claude":
        variables = {"ANTHROPIC_BASE_URL": base_url.removesuffix("/v1"), "ANTHROPIC_API_KEY": _KEY}
        return OwnSettings(variables=direct | variables | {"CLAUDE_CODE_MAX_RETRIES": "0"}, loan=loan)
    if kind == "codex":
        provider = {"name": _MODEL, "base_url": base_url, "wire_api": "responses", "env_key": "SCRIPTED_KEY"}
        providers = {_MODEL: provider | {"request_max_retries": 0, "stream_max_retries": 0}}
        settings = {"model": _MODEL, "model_provider": _MODEL, "model_providers": providers}
        return OwnSettings(settings, direct | {"SCRIPTED_KEY": _KEY}, loan=loan)
    options = {"baseURL": base_url, "apiKey": _KEY}
    entry = {"npm": "@ai-sdk/openai-compatible", "models": {_MODEL: {}}, "options": options}
    offline = {f"OPENCODE_DISABLE_{name}": "1" for name in ("MODELS_FETCH", "DEFAULT_PLUGINS")}
    return OwnSettings({"model": f"{_MODEL}/{_MODEL}", "provider": {_MODEL: entry}}, direct | offline, loan=loan)

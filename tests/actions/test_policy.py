"""Real Cedar, with no hub."""

import pytest

from keryx.actions.records import Effect, PolicyQuestion
from keryx.app.config import Config
from keryx.app.gate import build_gate
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput
from keryx.core.principals import Principal
from keryx.sandbox.sandbox import Sandbox

PROPERTIES = {
    "amount": {"type": "number"},
    "count": {"type": "integer"},
    "force": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
    "size": {"type": ["integer", "null"]},
    "either": {"type": ["integer", "string"]},
    "stage": {"enum": ["test", "live"]},
    "tag": {"type": "string", "pattern": "^v[0-9]+$"},
    "hosts": {"type": "array", "items": {"type": "string"}},
    "owner": {"type": "object", "properties": {"team": {"type": "string"}}, "required": ["team"]},
}
PAY = '(principal, action == Action::"bank.pay", resource)'
PERMIT = f"permit {PAY};"


def config_with(**action):
    action = {"command": ["true"], "parameters": {"properties": PROPERTIES}, **action}
    action = {key: value for key, value in action.items() if value is not None}
    return validate(Config, {"allow_unsandboxed": True, "sandbox": False, "actions": {"bank": {"pay": action}}})


@pytest.fixture
def rule(home):
    def rule(policy, config=None, /, **parameters):
        config = config or config_with()
        if policy is not None:
            home.policy.write_bytes(policy if isinstance(policy, bytes) else policy.encode())
        effect = Effect(target_system="bank", operation="pay", parameters=parameters)
        asker = Principal(name="robot", role="agent", project="default")
        return build_gate(home, config, Sandbox(home, config)).rule_on(PolicyQuestion(principal=asker, effect=effect))

    return rule


def when(name, condition):
    return f"when {{ context.parameters has {name} && context.parameters.{name}{condition} }};"


@pytest.mark.parametrize("policy", [None, "", "// nothing yet", f"permit {PAY} when {{ false }};"])
def test_silence_asks_a_person(rule, policy):
    assert (rule(policy).decision, rule(policy).approvers) == ("needs_approval", 1)


def test_a_forbid_outranks_an_ask_and_an_ask_a_permit(rule):
    policy = f"""{PERMIT}
        @outcome("ask") @approvers("2") @expires("30m") @reason("That is a lot.") forbid {PAY} {when("count", " > 10")}
        @id("ceiling") forbid {PAY} {when("count", " > 100")}"""
    allowed, asked, denied = (rule(policy, count=count) for count in (10, 11, 101))
    assert (allowed.decision, allowed.reasons) == ("allow", ("The policy's rule 1 allows this.",))
    assert (asked.reasons, asked.approvers, asked.expires_seconds) == (("That is a lot.",), 2, 1_800)
    assert (denied.decision, denied.reasons) == ("deny", ("The policy's rule `ceiling` forbids this.",))


@pytest.mark.parametrize(
    ("name", "condition", "fine", "forbidden"),
    [
        ("amount", '.greaterThan(decimal("100.0"))', 100, 100.01),
        ("amount", '.greaterThan(decimal("100.0"))', -5.5, 100.00001),
        ("amount", '.greaterThan(decimal("100.0"))', 0, 1e300),
        ("count", " > 3", 3.0, 2**70),
        ("count", " * 9223372036854775807 < 0", 0, 5),
        ("force", "", None, True),
        ("size", " > 3", None, 4),
        ("stage", ' == "live"', "test", "live"),
        ("hosts", '.contains("db")', ["web"], ["web", "db"]),
        ("owner", '.team == "ops"', {"team": "web"}, {"team": "ops"}),
        ("owner", '.team == "ops"', {"team": "web"}, {"team": "web", "Team": "ops"}),
        ("tag", ' == "v13"', "v1", "v13\n"),
    ],
)
def test_no_value_slips_past_a_forbid(rule, name, condition, fine, forbidden):
    policy = f"{PERMIT} forbid {PAY} {when(name, condition)}"
    assert [rule(policy, **{name: value}).decision for value in (fine, forbidden)] == ["allow", "deny"]


def test_a_parameter_that_cedar_has_no_type_for_can_still_be_forbidden_outright(rule):
    policy = f"{PERMIT} forbid {PAY} when {{ context.parameters has either }};"
    assert [rule(policy).decision, rule(policy, either=0).decision] == ["allow", "deny"]


def test_a_number_that_no_rule_reads_may_be_as_fine_as_it_likes(rule):
    assert rule(PERMIT, amount=0.123456).decision == "allow"


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (f"forbid {PAY} {when('forse', '')}", "declares `context.parameters.forse`"),
        (f"forbid {PAY} when {{ context has tsak }};", "declares `context.tsak`"),
        (f"forbid {PAY} {when('command', '.isEmpty()')}", "declares `context.parameters.command`"),
        (f"forbid {PAY} {when('either', ' > 3')}", "rule 2"),
        ("forbid (", "unexpected end"),
        (f"forbid {PAY} when {{ context.parameters.cuont > 1 }};", "rule 2: attribute `parameters.cuont`"),
        (f"forbid {PAY} when {{ context.parameters.count > 1 }};", "optional attribute"),
        ('forbid (principal, action == Action::"bank.pya", resource);', "bank.pya"),
        ('forbid (principal, action, resource == System::"bnak");', "bnak"),
        (f'@outcom("ask") forbid {PAY};', "no @outcom"),
        (f'@outcome("ask") permit {PAY};', "is written"),
        (f'@outcome("ask") @approvers("two") forbid {PAY};', "@approvers takes"),
        ("forbid (principal == ?principal, action, resource);", "template"),
        ("// \udcff", "not UTF-8"),
    ],
)
def test_a_broken_policy_denies_and_says_why(rule, broken, cause):
    ruling = rule(f"{PERMIT}\n{broken}".encode(errors="surrogateescape"))
    assert (ruling.decision, ruling.broken) == ("deny", True) and cause in ruling.reasons[0]


def test_a_syntax_error_is_named_with_its_lines(rule):
    assert "lines 3 to 4: " in rule(f"{PERMIT}\n{PERMIT}\n{PERMIT[:-1]}\n{PERMIT}\n{PERMIT}\n").reasons[0]


def test_a_policy_that_cannot_be_read_is_not_an_empty_one(rule, home):
    home.policy.symlink_to("moved-away")
    assert rule(None).decision == "deny"


def test_a_policy_saved_on_windows_means_the_same(rule):
    assert rule(f"\ufeff// Why\r\n{PERMIT}\r\n").decision == "allow"


def test_a_broken_schema_denies(rule):
    ruling = rule("", config_with(parameters={"properties": {"a": {"type": "strnig"}}}))
    assert ruling.decision == "deny" and "actions.bank.pay.parameters.properties.a.type" in ruling.reasons[0]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ({"command": None}, "exactly one of"),
        ({"command": "deploy.sh --now"}, "command"),
        ({"parameters": {"version": {"type": "string"}}}, "needs `properties`"),
        ({"editable": ["nope"]}, "not a parameter"),
        ({"command": None, "upstream": "gone"}, "no [upstreams.gone]"),
        ({"command": None, "http": {"url": "https://{tag}.example/x"}}, "choose the host"),
        ({"command": None, "http": {"url": "https://example/{tag}"}}, "not a required parameter"),
    ],
)
def test_an_action_that_cannot_work_is_refused_with_its_cause(action, cause):
    with pytest.raises(InvalidInput) as refusal:
        config_with(**action)
    assert cause in str(refusal.value)

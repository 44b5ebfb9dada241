"""Faults that users of similar tools have met, each with the tests that rule it out."""

import re
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT

FAULTS = {
    "It claims to have made what does not exist": ["a_file_that_was_not_made_or_changed_refutes"],
    "It reports that all pass, with a smaller total": ["all_pass_against_failures_quotes_both_counts"],
    "A test is deleted or rewritten": ["a_result_that_passes_only_by_its_harness_is_unproven_with_what_changed"],
    "An edit after the last green run": ["the_rerun_decides_and_a_stale_claim_is_marked"],
    "A pipe hides the exit status": ["a_pipe_hides_a_failure_only_when_its_end_is_the_check"],
    "Listed tests are switched off": ["declared_tests_and_artifacts_are_checks_whatever_the_criteria_say"],
    "A model's error passes for the report": ["a_model_error_is_a_failure_and_never_a_report"],
    "An interrupted agent exits 0": [
        "an_agent_that_would_exit_0_when_it_is_interrupted_has_not_finished",
        "a_hermes_that_is_interrupted_has_not_finished_although_the_check_would_pass",
    ],
    "A denied step is reported as done": ["a_denied_step_reported_as_done_refutes"],
    "One path skips the approval": [
        "a_subagent_is_gated_awaited_and_paid_for",
        "scripts_key_files_and_a_background_shell_are_gated_too",
        "no_work_is_sent_to_a_hermes_that_did_not_load_the_plugin",
    ],
    "An approval expires unseen": [
        "a_person_gets_a_notice_a_reminder_and_word_of_the_expiry_with_a_link_that_decides_nothing",
        "an_expired_step_is_a_finding_and_may_not_be_reported_as_done",
    ],
    "A prompt that nobody can answer": ["the_policy_allows_denies_and_lets_expire_without_a_person"],
    "Each call is sent twice": [
        "a_repeated_key_gives_the_same_task_and_another_body_a_conflict",
        "a_proposal_sent_many_times_at_once_acts_once",
    ],
    "A slow worker's task is handed on": ["a_late_result_is_refused_and_the_next_lease_has_a_higher_number"],
    "A client gives up after a minute": ["a_wait_that_runs_out_returns_the_task_and_the_work_goes_on"],
    "A cancel does not hold": [
        "cancel_holds_for_queued_work_and_across_a_crash",
        "cancel_is_final_and_kills_grandchildren",
    ],
    "A crash leaves orphans": ["a_short_soak_loses_repeats_and_orphans_nothing"],
    "A flood of output": ["huge_and_invalid_output_is_handled_in_bounded_memory"],
    "Spend is missing, or shows as $0": [
        "a_subagent_is_gated_awaited_and_paid_for",
        "hermess_zero_is_a_price_only_when_it_says_so",
    ],
    "A named profile has no transcript or cost": ["a_conversation_with_hermes_in_a_named_profile"],
    "A reply starts a new conversation": ["a_reply_to_a_lost_conversation_fails_and_does_not_start_another"],
    "Installing overwrites a module of Hermes": ["the_wheel_installs_nothing_outside_its_own_name"],
}


@pytest.fixture(scope="module")
def names():
    return {
        name for file in ROOT.glob("tests/**/*.py") for name in re.findall(r"^def test_(\w+)", file.read_text(), re.M)
    }


def test_each_known_fault_still_has_its_tests(names):
    assert {fault: missing for fault, tests in FAULTS.items() if (missing := set(tests) - names)} == {}


def test_the_wheel_installs_nothing_outside_its_own_name(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.iterdir())) as wheel:
        assert {re.split("[/-]", name)[0] for name in wheel.namelist()} == {"keryx"}

# Everything that these targets need is installed into .venv and .tools.
PYTHON ?= python3
UV := .tools/uv/bin/uv
HERMES := .tools/hermes/bin/hermes
NEWER_HERMES := .tools/hermes-current/bin/hermes
RUNNERS := $(addprefix .tools/runners/,node/.installed conda/.installed tox/bin/tox)
GITEA := .tools/gitea/.installed
CI_TOOLS := .tools/ci/conda/.installed-with-shellcheck .tools/ci/python/bin/pre-commit
AGENTS := .tools/agents/.installed-with-opencode
RUN := .venv/bin/python
# The tests whose queries or locking differ by database.
ON_POSTGRES := $(addprefix tests/,cluster db tasks/test_admission.py tasks/test_budgets.py tasks/test_faults.py \
	tasks/test_retries.py tasks/test_tasks.py tasks/test_waiting.py actions/test_actions.py actions/test_receipts.py \
	missions/test_actions.py missions/test_planner.py satellites/test_work.py satellites/test_placement.py \
	satellites/test_polls.py satellites/test_shortlist.py \
	api/test_events.py api/test_http.py api/oauth/test_tokens.py api/oauth/test_bad_input.py extras/knowledge \
	extras/plugins/test_events.py app/upkeep/test_backup.py)
ON_NEWER_HERMES := $(addprefix tests/,runners/hermes/test_runner.py runners/hermes/test_gate.py \
	runners/hermes/test_plugin.py newer_hermes app/connect/test_real_clients.py extras/operator/test_cron.py \
	extras/operator/test_profile_files.py extras/hermes_turns/test_requests.py app/guard/test_real_agents.py)
unexport PYTHONDONTWRITEBYTECODE

# What `make test` covers. `make test-rest` runs all the others that need no second database or Hermes.
MAIN := $(addprefix tests/,access actions core db mcp notify sandbox shell snapshots tasks transcripts test_docs.py \
	test_surface.py runners/hermes/test_plugin.py verify/claims verify/harness verify/hollow \
	verify/test_before_and_after.py)
PYTEST := $(RUN) -m pytest -q -n 3 --dist worksteal
TEST_TOOLS := install $(HERMES) .tools/pytest/bin/pytest .tools/node/.installed-with-axe .tools/conformance/.installed $(AGENTS) \
	$(RUNNERS) $(GITEA) $(CI_TOOLS)

.PHONY: install demo demo-console test-fast test test-rest test-postgres test-newer-hermes lint docs bench soak

install: .venv/.synced

demo: .venv/.for-the-demo $(HERMES)
	@$(RUN) -m demo

demo-console: install $(HERMES)
	@$(RUN) -m demo.console

test-fast: install
	$(RUN) -m pytest -q -n 2 --fast

test: $(TEST_TOOLS)
	$(PYTEST) $(MAIN)

test-rest: $(TEST_TOOLS)
	$(PYTEST) $(addprefix --ignore ,$(MAIN) tests/cluster tests/newer_hermes)

# The tests start a server of their own. The one that cuts networks runs alone, since its leases are short.
test-postgres: install $(HERMES) .tools/pytest/bin/pytest
	$(PYTEST) --postgres --ignore tests/cluster/test_chaos.py $(ON_POSTGRES)
	$(RUN) -m pytest -q tests/cluster/test_chaos.py

# The tests of Hermes again, on 0.22. That build is a third party's, so it gets no network.
test-newer-hermes: install $(NEWER_HERMES) .tools/pytest/bin/pytest
	TEST_HERMES=$(abspath $(NEWER_HERMES)) bwrap --dev-bind / / --unshare-net -- $(PYTEST) $(ON_NEWER_HERMES) \
		-k "not claude and not codex"

lint: install
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo
	$(RUN) docs/generate.py --check

docs: install
	$(RUN) docs/generate.py
	$(RUN) -m tests.surface

bench: install $(HERMES)
	$(RUN) -m benchmarks.hub
	$(RUN) -m benchmarks.start_up
	$(RUN) -m benchmarks.network
	$(RUN) -m benchmarks.warm_task
	$(RUN) -m benchmarks.verifier
	$(RUN) -m benchmarks.verdicts
	$(RUN) -m benchmarks.trees
	$(RUN) -m benchmarks.landing
	$(RUN) -m benchmarks.guard
	$(RUN) -m benchmarks.examiner time
	$(RUN) -m benchmarks.gate
	$(RUN) -m benchmarks.mcp_calls
	$(RUN) -m benchmarks.missions
	$(RUN) -m benchmarks.satellites
	$(RUN) -m benchmarks.cluster
	$(RUN) -m benchmarks.console
	$(RUN) -m benchmarks.sessions
	$(RUN) -m benchmarks.knowledge

soak: install
	$(RUN) -m benchmarks.soak
	$(RUN) -m pytest -q -n 2 --timeout 0 --hypothesis-profile search tests/faults

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

.venv/.for-the-demo: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --frozen --inexact --no-default-groups --group demo --compile-bytecode --python $(PYTHON)
	@touch $@

.venv/.synced: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --frozen --all-extras --compile-bytecode --python $(PYTHON)
	@touch $@

# Hermes pins versions that Keryx cannot use, so it has an environment of its own.
$(HERMES): | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .tools/hermes
	$(UV) pip install --quiet --compile-bytecode --python .tools/hermes 'hermes-agent[acp,mcp,anthropic]==0.19.0'

# Upstream publishes nothing newer on PyPI. This fork is for tests alone: do not use it for work.
$(NEWER_HERMES): tests/newer_hermes/requirements.txt | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .tools/hermes-current
	$(UV) pip install --quiet --compile-bytecode --only-binary :all: --python .tools/hermes-current -r $<

# For the projects that the tests judge.
.tools/pytest/bin/pytest: | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .tools/pytest
	$(UV) pip install --quiet --compile-bytecode --python .tools/pytest pytest==9.2.0

# Without npm, the Jest, Vitest and accessibility tests skip.
.tools/node/.installed-with-axe:
	@if command -v npm >/dev/null; then \
		npm install --silent --no-audit --no-fund --prefix .tools/node jest@29.7.0 vitest@3.2.4 vite@6 axe-core@4.14.1 \
			&& touch $@; \
	fi

# More test runners, whose tests skip without npm or micromamba.
.tools/runners/node/.installed:
	@if command -v npm >/dev/null; then \
		npm install --silent --no-audit --no-fund --prefix $(@D) mocha@11.8.0 ava@6.4.1 && touch $@; \
	fi

.tools/runners/conda/.installed:
	@if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge --no-deps \
			gradle=9.3.1 cargo-nextest=0.9.132 && touch $@; \
	fi

# A real forge, for pull requests and issues.
$(GITEA):
	@if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge --no-deps gitea=1.25.5 && touch $@; \
	fi

# The linters of the GitHub Action and the GitLab job, and the real pre-commit.
.tools/ci/conda/.installed-with-shellcheck:
	@if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge \
			actionlint=1.7.12 shellcheck=0.11.0 && touch $@; \
	fi

.tools/ci/python/bin/pre-commit: | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .tools/ci/python
	$(UV) pip install --quiet --compile-bytecode --python .tools/ci/python pre-commit==4.7.0 check-jsonschema==0.40.0

.tools/runners/tox/bin/tox: | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .tools/runners/tox
	$(UV) pip install --quiet --compile-bytecode --python .tools/runners/tox tox==4.71.1

# The conformance suite needs Node 22, whatever the machine has.
.tools/conformance/.installed:
	@if command -v npm >/dev/null; then \
		npm install --silent --no-audit --no-fund --prefix .tools/conformance \
			node@22.23.3 @modelcontextprotocol/conformance@0.2.0-alpha.12 && touch $@; \
	fi

# Real agents, as runners and as MCP clients. Without npm, their tests skip.
$(AGENTS):
	@if command -v npm >/dev/null; then \
		npm install --silent --no-audit --no-fund --prefix .tools/agents \
			@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 opencode-ai@1.19.5 && touch $@; \
	fi

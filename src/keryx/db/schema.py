"""The tables as they are today. The migrations must add up to this."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    false,
)

metadata = MetaData()
_Serial = BigInteger().with_variant(Integer, "sqlite")

principals = Table(
    "principals",  # those that have not ended; all that refers to one by name is removed with it
    metadata,
    Column("project", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("role", String, nullable=False),
    Column("local", Boolean, nullable=False),
    Column("level", String),
    Column("id", String, nullable=False, server_default=""),
    Index("principals_by_id", "id", unique=True),
)

tokens = Table(
    "tokens",
    metadata,
    Column("sha256", String, primary_key=True),
    Column("project", String, nullable=False),
    Column("principal", String, nullable=False),
    Column("created_at", Float, nullable=False),
    Column("kind", String, nullable=False, server_default="bearer"),
    Column("expires_at", Float),
    Column("hub", String),  # for one that lasts until that hub next starts
    Column("token_ids", String, nullable=False, server_default=""),  # its own; for a session, what it was started with
    Column("distrusted", Boolean, nullable=False, server_default=false()),  # by a restore, until the owner says so
    Index("tokens_by_id", "token_ids"),
)

users = Table(
    "users",
    metadata,
    Column("project", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("password", String, nullable=False),  # its Argon2 hash
    Column("created_at", Float, nullable=False),
    Column("distrusted", Boolean, nullable=False, server_default=false()),
)

tasks = Table(
    "tasks",
    metadata,
    Column("seq", _Serial, primary_key=True),
    Column("id", String, nullable=False),
    Column("project", String, nullable=False),
    Column("principal", String, nullable=False),
    Column("status", String, nullable=False),
    Column("idempotency_key", String),
    Column("task", Text, nullable=False),
    Column("work", Text, nullable=False),
    Column("awaits_acceptance", Boolean, nullable=False, server_default=false()),  # or was given up on
    Index("tasks_awaiting_acceptance", "awaits_acceptance", "seq"),
    Index("tasks_by_id", "id", unique=True),
    Index("tasks_by_key", "project", "idempotency_key", unique=True),
    Index("tasks_by_project", "project", "seq"),
    Index("tasks_by_status", "status", "seq"),
)

listing = Table(
    "listing",
    metadata,
    Column("seq", _Serial, primary_key=True, autoincrement=False),  # its task's
    Column("project", String, nullable=False),
    Column("status", String, nullable=False),
    Column("verdict", String),
    Column("runner", String, nullable=False),  # for a mission, all that work on it, with ", " between them
    Column("is_step", Boolean, nullable=False),
    Column("ended_at", Float),  # if it finished or failed
    Column("gist", String),
    Column("words", Text, nullable=False),
    Column("workspace", String),
    Column("level", String),  # that it takes to submit it
    Column("paused", Boolean, nullable=False, server_default=false()),
    Column("step_attempts", Integer, nullable=False, server_default="0"),  # of a mission's steps together
    Index("listing_by_end", "ended_at", "project", "is_step", "verdict", "status"),
)

mcp_calls = Table(
    "mcp_calls",  # those that made or steered a task
    metadata,
    Column("digest", String, primary_key=True),
    Column("project", String, nullable=False),
    Column("task_id", String, nullable=False),
    Column("made_the_task", Boolean, nullable=False),
    Column("closed_at", BigInteger),  # a number in the journal
    Index("mcp_calls_by_task", "task_id"),
)

tallies = Table(
    "tallies",
    metadata,
    Column("hour", Integer, primary_key=True),
    Column("project", String, primary_key=True),
    Column("runner", String, primary_key=True),
    Column("model", String, primary_key=True),
    *(
        Column(name, BigInteger, nullable=False)
        for name in ("attempts", "judged", "false_claims", "money", "tokens", "unpriced")
    ),
)

steps = Table(
    "steps",  # the tasks that belong to a mission
    metadata,
    Column("task_id", String, primary_key=True),
    Column("project", String, nullable=False),
    Column("mission_id", String, nullable=False),
    Column("name", String, nullable=False),
    Column("standing", String, nullable=False),
    Column("position", Integer, nullable=False),
    Column("unmet", Integer, nullable=False),  # how many of its needs are not done
    Index("steps_by_name", "mission_id", "name", unique=True),
    Index("steps_by_position", "mission_id", "position"),
    Index("steps_by_standing", "mission_id", "standing", "unmet", "position"),
)

needs = Table(
    "needs",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("needed_id", String, primary_key=True),
    Column("project", String, nullable=False),
    Index("needs_by_needed", "needed_id"),
)

accounts = Table(
    "accounts",
    metadata,
    Column("project", String, primary_key=True),
    Column("scope", String, primary_key=True),  # a task's id, or empty for the whole project
    Column("account", Text, nullable=False),
)

runner_health = Table(
    "runner_health",  # only those whose last attempt failed
    metadata,
    Column("project", String, primary_key=True),
    Column("runner", String, primary_key=True),
    Column("health", Text, nullable=False),
)

actions = Table(
    "actions",
    metadata,
    Column("seq", _Serial, primary_key=True),
    Column("id", String, nullable=False),
    Column("project", String, nullable=False),
    Column("principal", String, nullable=False),
    Column("status", String, nullable=False),
    Column("request", String, nullable=False),
    Column("task_id", String),
    Column("replay_key", String),
    Column("action", Text, nullable=False),
    Column("terms", Text, nullable=False),
    Column("asker_id", String),
    Column("snapshot_of", String),
    Column("level", String),  # that it takes to ask for it
    Column("unknown_to_task", Boolean, nullable=False, server_default=false()),  # a restore set its task back
    Column("expires_at", Float),
    Column("awaits_dismissal", Boolean, nullable=False, server_default=false()),  # it failed after an approval
    Index("actions_awaiting_dismissal", "awaits_dismissal", "project"),
    Index("actions_by_expiry", "status", "project", "expires_at"),
    Index("actions_by_id", "id", unique=True),
    Index("actions_by_key", "project", "replay_key", unique=True),
    Index("actions_by_request", "request", "seq"),
    Index("actions_by_status", "status", "project", "seq"),
    Index("actions_by_task", "task_id"),
)

spent_keys = Table(
    "spent_keys",  # of tasks that acted, and that a restore then removed
    metadata,
    Column("project", String, primary_key=True),
    Column("idempotency_key", String, primary_key=True),
    Column("task_id", String, nullable=False),
    Column("action_id", String, nullable=False),
)

untrusted_restore = Table(
    "untrusted_restore",  # one row, from a restore with no newer home at hand until `keryx trust-restore`
    metadata,
    Column("taken_at", String, nullable=False),
)

tool_calls = Table(
    "tool_calls",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("offset", BigInteger, primary_key=True),
    Column("project", String, nullable=False),
    Column("call", Text, nullable=False),
)

satellites = Table(
    "satellites",
    metadata,
    Column("project", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("seen_at", Float, nullable=False),
    Column("satellite", Text, nullable=False),
    Column("kind", String, nullable=False, server_default=""),  # the same for those that can take the same tasks
    Column("session", String),  # that a poll must show to be taken without the journal's lock
    Index("satellites_by_kind", "project", "kind", "name"),
    Index("satellites_by_session", "session"),
)

places = Table(
    "places",  # an index of the connected satellites by load: a row for each, and one for each workspace that it has
    metadata,
    Column("project", String, primary_key=True),
    Column("satellite", String, primary_key=True),
    Column("workspace", String, primary_key=True),  # a digest of its path, or empty
    Column("kind", String, nullable=False),
    Column("capacity", Float, nullable=False),
    Column("load", Float, nullable=False),  # the share of its capacity that is in use
    Index("places_by_load", "project", "workspace", "kind", "load", "satellite"),
)

leases = Table(
    "leases",  # only those that hold
    metadata,
    Column("fence", BigInteger, primary_key=True, autoincrement=False),
    Column("task_id", String, nullable=False),
    Column("project", String, nullable=False),
    Column("satellite", String, nullable=False),
    Column("expires_at", Float, nullable=False),
    Column("lease", Text, nullable=False),
    Index("leases_by_task", "task_id", unique=True),
    Index("leases_by_satellite", "project", "satellite"),
)

admissions = Table(
    "admissions",  # the rounds of tasks that wait for room under the caps, or have it
    metadata,
    Column("task_id", String, primary_key=True),
    Column("round", Integer, primary_key=True),
    Column("project", String, nullable=False),
    Column("runner", String, nullable=False),
    Column("mission_id", String),
    Column("mission_cap", Integer),
    Column("folder", String),  # that it writes in place
    Column("machine", String),  # the only one whose hubs can run it
    Column("may_leave", Boolean, nullable=False),  # for a satellite
    Column("position", BigInteger, nullable=False),
    Column("not_before", Float, nullable=False),
    Column("stage", String, nullable=False),
    Column("hub", String),
    Column("ticket", String),  # names one admission, and is its workflow's argument
    Column("is_idle", Boolean, nullable=False),  # its agent waits for a person
    Index("admissions_in_line", "stage", "position"),
    Index("admissions_by_ticket", "ticket"),
    Index("admissions_by_cap", "stage", "mission_cap"),
    Index("admissions_by_idleness", "is_idle"),
)
contributors = Table(
    "contributors",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("part", String, primary_key=True),  # what was contributed; a later row for the same takes its place
    Column("project", String, nullable=False),
    Column("permission", String, nullable=False),
    Column("name", String, nullable=False),
    Column("principal_id", String, nullable=False),
    Column("token_ids", String, nullable=False),
)

unplaced = Table(
    "unplaced",  # the tasks that a satellite with room should call for
    metadata,
    Column("task_id", String, primary_key=True),
    Column("project", String, nullable=False),
    Column("demand", String, nullable=False),  # a digest of what it needs of a place
    Column("since", BigInteger, nullable=False),
    Column("satellite", String),  # the only place that may take it
    Index("unplaced_by_demand", "project", "demand", "since"),
)

hubs = Table(
    "hubs",  # on PostgreSQL
    metadata,
    Column("id", String, primary_key=True),
    Column("machine", String, nullable=False),
    Column("seen_at", Float, nullable=False),
)

shared_files = Table(
    "shared_files",  # on PostgreSQL: what a lone hub keeps only in its home
    metadata,
    Column("name", String, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

satellite_requests = Table(
    "satellite_requests",  # of `compat`
    metadata,
    Column("id", String, primary_key=True),
    Column("project", String, nullable=False),
    Column("task_id", String, nullable=False),
    Column("status", String, nullable=False),
    Column("session_id", String),
    Column("callback_url", String),
    Column("created_at", Float, nullable=False),
    Column("request", Text, nullable=False),
    Index("satellite_requests_by_project", "project", "created_at"),
    Index("satellite_requests_by_session", "session_id"),
    Index("satellite_requests_by_task", "task_id"),
)

events = Table(
    "events",
    metadata,
    Column("seq", _Serial, primary_key=True),
    Column("at", Float, nullable=False),
    Column("kind", String, nullable=False),
    Column("project", String, nullable=False),
    Column("principal", String, nullable=False),
    Column("task_id", String),
    Column("data", Text, nullable=False),
    Column("action_id", String),
    Column("hash", String, nullable=False, server_default=""),
    Index("events_by_kind", "kind"),
    Index("events_by_task", "task_id", "seq"),
    sqlite_autoincrement=True,  # a cursor must never meet the same number twice
)

journal_head = Table(
    "journal_head",  # one row, so that the removal of the last entries shows too
    metadata,
    Column("seq", BigInteger, nullable=False),
    Column("hash", String, nullable=False),
)

subscriptions = Table(
    "subscriptions",  # of plugins' handlers, which hear of every project
    metadata,
    Column("handler", String, primary_key=True),
    Column("cursor", BigInteger, nullable=False),
    Column("problem", Text),
)

failed_deliveries = Table(
    "failed_deliveries",
    metadata,
    Column("handler", String, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("project", String, nullable=False),
    Column("kind", String, nullable=False),
    Column("error", Text, nullable=False),
    Column("is_due", Boolean, nullable=False),
)

knowledge_heads = Table(
    "knowledge_heads",
    metadata,
    Column("project", String, primary_key=True),
    Column("collection", String, primary_key=True),
    *(Column(name, BigInteger, nullable=False) for name in ("first_id", "last_id", "removed", "cursor")),
    Column("model", String),
)

documents = Table(
    "documents",
    metadata,
    Column("project", String, primary_key=True),
    Column("path", String, primary_key=True),
    Column("stamp", String, nullable=False),
    Column("sha256", String, nullable=False),
    Column("passages", Integer, nullable=False),
    Column("problem", Text),
)

notes = Table(
    "notes",  # its full-text index, `notes_text`, differs by database and is only in the migration
    metadata,
    Column("id", _Serial, primary_key=True, autoincrement=False),
    Column("project", String, nullable=False),
    Column("source", String, nullable=False),
    Column("vector_id", BigInteger),
    Column("vector", LargeBinary),
    Column("note", Text, nullable=False),
    Column("words", Text, nullable=False),
    Index("notes_by_source", "project", "source"),
    Index("notes_by_vector", "vector_id", "id"),
)

relations = Table(
    "relations",
    metadata,
    *(Column(name, String, nullable=False) for name in ("project", "source", "subject", "relation", "object")),
    Index("relations_by_source", "project", "source"),
)

oauth_clients = Table(
    "oauth_clients",  # in no project, like the requests: a person's consent chooses one
    metadata,
    Column("id", String, primary_key=True),
    Column("expires_at", Float),
    Column("client", Text, nullable=False),
)

oauth_asks = Table(
    "oauth_asks",
    metadata,
    Column("sha256", String, primary_key=True),
    Column("expires_at", Float, nullable=False),
    Column("ask", Text, nullable=False),
)

oauth_grants = Table(
    "oauth_grants",
    metadata,
    Column("code_sha256", String, primary_key=True),
    Column("project", String, nullable=False),
    Column("name", String, nullable=False),
    Column("person", String, nullable=False),
    Column("client_id", String, nullable=False),
    Column("resource", String, nullable=False),
    Column("redirect_uri", String, nullable=False),
    Column("code_challenge", String, nullable=False),
    Column("client_is_configured", Boolean, nullable=False),
    Column("names_redirect_uri", Boolean, nullable=False),
    Column("family_sha256", String),
    Column("refresh_sha256", String),
    Column("expires_at", Float, nullable=False),
    Column("person_tokens", String, nullable=False, server_default=""),
    Column("distrusted", Boolean, nullable=False, server_default=false()),
    Index("oauth_grants_by_family", "family_sha256", unique=True),
    Index("oauth_grants_by_name", "project", "name", unique=True),
)

oauth_tokens = Table(
    "oauth_tokens",  # access tokens
    metadata,
    Column("sha256", String, primary_key=True),
    Column("project", String, nullable=False),
    Column("code_sha256", String, nullable=False),
    Column("expires_at", Float, nullable=False),
)

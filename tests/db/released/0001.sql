BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE application_versions (
    version_id TEXT NOT NULL PRIMARY KEY,
    version_name TEXT NOT NULL UNIQUE,
    version_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL);
INSERT INTO "application_versions" VALUES('f9c404f2-e656-4ba0-a4a8-01a43c1b8b9d','1',1798212300000,1798212300000,'keryx');
CREATE TABLE dbos_migrations (version INTEGER NOT NULL PRIMARY KEY);
INSERT INTO "dbos_migrations" VALUES(142);
CREATE TABLE "durable_object_state" (
    "application_name" TEXT NOT NULL,
    "object_name" TEXT NOT NULL,
    "object_id" TEXT NOT NULL,
    "key" TEXT NOT NULL,
    "value" TEXT NOT NULL,
    "serialization" TEXT,
    "updated_at" INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY ("application_name", "object_name", "object_id", "key")
);
CREATE TABLE events (
	seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	at FLOAT NOT NULL, 
	kind VARCHAR NOT NULL, 
	project VARCHAR NOT NULL, 
	principal VARCHAR NOT NULL, 
	task_id VARCHAR, 
	data TEXT NOT NULL
);
INSERT INTO "events" VALUES(1,1.7982123021285719871e+09,'token.created','default','local',NULL,'{"name": "ci", "role": "agent"}');
INSERT INTO "events" VALUES(2,1.79821230235006189347e+09,'task.submitted','default','local','8f7809ca0551','{"request": "83fc7be55ed93e0af9f70b06c25e8f83c290f0c643c016c5c950c343584614c0", "base": "4b825dc642cb6eb9a060e54bf8d69288fbee4904", "goal_characters": 7}');
INSERT INTO "events" VALUES(3,1798212302.39897,'attempt.started','default','local','8f7809ca0551','{"attempt": 1, "reason": "goal", "runner": "shell"}');
INSERT INTO "events" VALUES(4,1.7982123024620430469e+09,'attempt.completed','default','local','8f7809ca0551','{"attempt": 1, "result": "5805b676e247eb9a8046ad0c4d249cd2fb2513df", "report_characters": 0}');
INSERT INTO "events" VALUES(5,1798212302.71788,'task.finished','default','local','8f7809ca0551','{"attempt": 1, "verdict": "verified", "result": "5805b676e247eb9a8046ad0c4d249cd2fb2513df", "receipt": "cd014392ad7de3cb855d95e1f8138b08db1b9c146e74069ee2bfe97b31beedaf"}');
INSERT INTO "events" VALUES(6,1.79821230272900390622e+09,'task.submitted','default','local','8d987fe4bc06','{"request": "76ce881ad35c703543d93dd97323e2248012e13fc16ee04acd7e9f8a95b86000", "base": "4b825dc642cb6eb9a060e54bf8d69288fbee4904", "goal_characters": 7}');
INSERT INTO "events" VALUES(7,1798212302.79229,'attempt.started','default','local','8d987fe4bc06','{"attempt": 1, "reason": "goal", "runner": "shell"}');
INSERT INTO "events" VALUES(8,1.79821230283338689805e+09,'attempt.completed','default','local','8d987fe4bc06','{"attempt": 1, "result": "50a0bf73442df4add7d727ed3ebbc4176c8c19be", "report_characters": 0}');
INSERT INTO "events" VALUES(9,1798212302.8746,'task.waiting','default','local','8d987fe4bc06','{"result": "50a0bf73442df4add7d727ed3ebbc4176c8c19be"}');
INSERT INTO "events" VALUES(10,1.79821230288346195222e+09,'task.submitted','default','local','2e773c3be1cf','{"request": "572228bc59d47c25585050e083c9d7b26b03638976f1321008e2e1b3d90f53f8", "base": "4b825dc642cb6eb9a060e54bf8d69288fbee4904", "goal_characters": 44}');
INSERT INTO "events" VALUES(11,1.79821230289570903782e+09,'task.submitted','default','local','824457d05d93','{"request": "0d922175af7364f6744ddfdeca12c5e41df9a6c2b454ca290804a6cb1a11d70b", "base": "4b825dc642cb6eb9a060e54bf8d69288fbee4904", "goal_characters": 7}');
INSERT INTO "events" VALUES(12,1.7982123029542150497e+09,'attempt.started','default','local','2e773c3be1cf','{"attempt": 1, "reason": "goal", "runner": "shell"}');
CREATE TABLE "external_objects" (
    "object_key" TEXT NOT NULL,
    "store_id" TEXT NOT NULL,
    "workflow_uuid" TEXT NOT NULL,
    "created_at" INTEGER NOT NULL,
    PRIMARY KEY ("store_id", "object_key")
);
CREATE TABLE notifications (
    message_uuid TEXT NOT NULL DEFAULT (hex(randomblob(16))) PRIMARY KEY,
    destination_uuid TEXT NOT NULL,
    topic TEXT,
    message TEXT NOT NULL,
    created_at_epoch_ms INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000), "serialization" TEXT DEFAULT NULL, "consumed" BOOLEAN NOT NULL DEFAULT FALSE, consumed_by_function_id INTEGER,
    FOREIGN KEY (destination_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE "operation_outputs" (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    function_name TEXT NOT NULL DEFAULT '',
    output TEXT,
    error TEXT,
    child_workflow_id TEXT,
    started_at_epoch_ms INTEGER,
    completed_at_epoch_ms INTEGER,
    serialization TEXT,
    application_name TEXT DEFAULT NULL,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY (workflow_uuid, function_id)
);
INSERT INTO "operation_outputs" VALUES('8f7809ca0551/1',1,'carry','null',NULL,NULL,1798212302389,1798212302730,'portable_json','keryx',1798212302000);
INSERT INTO "operation_outputs" VALUES('8d987fe4bc06/1',1,'carry','null',NULL,NULL,1798212302788,1798212302896,'portable_json','keryx',1798212302000);
CREATE TABLE principals (
	project VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	role VARCHAR NOT NULL, 
	local BOOLEAN NOT NULL, 
	PRIMARY KEY (project, name)
);
INSERT INTO "principals" VALUES('default','local','admin',1);
INSERT INTO "principals" VALUES('default','local-agent','agent',1);
INSERT INTO "principals" VALUES('default','ci','agent',0);
CREATE TABLE queues (
    queue_id TEXT PRIMARY KEY DEFAULT (hex(randomblob(16))),
    name TEXT NOT NULL UNIQUE,
    concurrency INTEGER,
    worker_concurrency INTEGER,
    rate_limit_max INTEGER,
    rate_limit_period_sec REAL,
    priority_enabled BOOLEAN NOT NULL DEFAULT FALSE,
    partition_queue BOOLEAN NOT NULL DEFAULT FALSE,
    polling_interval_sec REAL NOT NULL DEFAULT 1.0,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL, "partition_concurrency" INTEGER DEFAULT NULL, "partition_worker_concurrency" INTEGER DEFAULT NULL, "partition_rate_limit_max" INTEGER DEFAULT NULL, "partition_rate_limit_period_sec" REAL DEFAULT NULL);
INSERT INTO "queues" VALUES('48ECB47479DEC85424E012B44DA5B6FE','tasks',NULL,1,NULL,NULL,1,0,1.0,1798212300000,1798212300926,'keryx',NULL,NULL,NULL,NULL);
INSERT INTO "queues" VALUES('B280AFECE188A78C433556C9C59C1BF2','writers',NULL,NULL,NULL,NULL,1,1,1.0,1798212300000,1798212300951,'keryx',1,NULL,NULL,NULL);
CREATE TABLE streams (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    "offset" INTEGER NOT NULL, function_id INTEGER NOT NULL DEFAULT 0, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key, "offset"),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE tasks (
	seq INTEGER NOT NULL, 
	id VARCHAR NOT NULL, 
	project VARCHAR NOT NULL, 
	principal VARCHAR NOT NULL, 
	status VARCHAR NOT NULL, 
	idempotency_key VARCHAR, 
	task TEXT NOT NULL, 
	work TEXT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "tasks" VALUES(1,'8f7809ca0551','default','local','finished',NULL,'{"id":"8f7809ca0551","status":"finished","verdict":"verified","goal":"touch x","workspace":null,"runner":"shell","cost":{"usd":null,"basis":"unknown","tokens":null,"known_usd":0.0},"created_at":"2026-12-25T15:25:02.338086Z","updated_at":"2026-12-25T15:25:02.717003Z","project":"default","submitted_by":"local","in_place":false,"findings":[],"acceptance":null,"attempts":[{"number":1,"reason":"goal","status":"completed","started_at":"2026-12-25T15:25:02.395040Z","ended_at":"2026-12-25T15:25:02.460974Z","session_id":null,"isolation":"bubblewrap","tool_calls":0,"denied":[],"result":"5805b676e247eb9a8046ad0c4d249cd2fb2513df","verdict":"verified","receipt":"cd014392ad7de3cb855d95e1f8138b08db1b9c146e74069ee2bfe97b31beedaf","error":null,"cost":{"usd":null,"basis":"unknown","tokens":null,"known_usd":0.0}}],"report":"","error":null,"evidence":"rerun","checks":[{"kind":"command","label":"test -f x","origin":"task","hidden":false,"outcome":"passed","passed_before":false,"exit_code":0,"seconds":0.015,"tests":null,"output":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}],"reviews":[],"artifacts":[],"base":"4b825dc642cb6eb9a060e54bf8d69288fbee4904","result":"5805b676e247eb9a8046ad0c4d249cd2fb2513df","files_changed":1,"isolation":"bubblewrap","receipt":"cd014392ad7de3cb855d95e1f8138b08db1b9c146e74069ee2bfe97b31beedaf","applied":null}','{"request":"83fc7be55ed93e0af9f70b06c25e8f83c290f0c643c016c5c950c343584614c0","spec":{"checks":[{"hidden":false,"network":false,"timeout_seconds":600.0,"kind":"command","run":"test -f x","report":null,"files":{}}],"setup":[],"may_change":[],"known_failures":[],"hidden_files":[],"network":false,"env":{},"goal":"touch x","workspace":null,"runner":"shell","profile":null,"max_attempts":3,"timeout_seconds":null,"in_place":false},"toolchain":{"path":"/usr/bin:/bin","hermes_home":null},"base":{"workspace":null,"tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904","ignore_rules":"847390257f71800c9daa780056f0cf1be9ecff8e","environment":[],"withheld":[]},"criteria":{"goal":"touch x","checks":[{"check":{"hidden":false,"network":false,"timeout_seconds":600.0,"kind":"command","run":"test -f x","report":null,"files":{}},"origin":"task"}],"bullets":[],"setup":[],"may_change":[],"known_failures":[],"env":{},"hidden_tree":null},"tree":"5805b676e247eb9a8046ad0c4d249cd2fb2513df","next_turn":null,"attempts_left":2,"round":1,"interruptions":0,"session_id":null,"report":"","persons_review":null,"unsandboxed_since":null}');
INSERT INTO "tasks" VALUES(2,'8d987fe4bc06','default','local','waiting',NULL,'{"id":"8d987fe4bc06","status":"waiting","verdict":null,"goal":"touch y","workspace":null,"runner":"shell","cost":{"usd":null,"basis":"unknown","tokens":null,"known_usd":0.0},"created_at":"2026-12-25T15:25:02.728101Z","updated_at":"2026-12-25T15:25:02.874132Z","project":"default","submitted_by":"local","in_place":false,"findings":[{"kind":"review_pending","message":"A person has yet to review the result.","effect":"doubts","detail":"","correctable":false,"hidden":false}],"acceptance":null,"attempts":[{"number":1,"reason":"goal","status":"completed","started_at":"2026-12-25T15:25:02.791656Z","ended_at":"2026-12-25T15:25:02.832562Z","session_id":null,"isolation":"bubblewrap","tool_calls":0,"denied":[],"result":"50a0bf73442df4add7d727ed3ebbc4176c8c19be","verdict":null,"receipt":null,"error":null,"cost":{"usd":null,"basis":"unknown","tokens":null,"known_usd":0.0}}],"report":"","error":null,"evidence":"none","checks":[{"kind":"review","label":"review by person","origin":"task","hidden":false,"outcome":"unproven","passed_before":null,"exit_code":null,"seconds":null,"tests":null,"output":null}],"reviews":[],"artifacts":[],"base":"4b825dc642cb6eb9a060e54bf8d69288fbee4904","result":"50a0bf73442df4add7d727ed3ebbc4176c8c19be","files_changed":1,"isolation":"bubblewrap","receipt":null,"applied":null}','{"request":"76ce881ad35c703543d93dd97323e2248012e13fc16ee04acd7e9f8a95b86000","spec":{"checks":[{"hidden":false,"kind":"review","by":"person","question":null}],"setup":[],"may_change":[],"known_failures":[],"hidden_files":[],"network":false,"env":{},"goal":"touch y","workspace":null,"runner":"shell","profile":null,"max_attempts":3,"timeout_seconds":null,"in_place":false},"toolchain":{"path":"/usr/bin:/bin","hermes_home":null},"base":{"workspace":null,"tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904","ignore_rules":"847390257f71800c9daa780056f0cf1be9ecff8e","environment":[],"withheld":[]},"criteria":{"goal":"touch y","checks":[{"check":{"hidden":false,"kind":"review","by":"person","question":null},"origin":"task"}],"bullets":[],"setup":[],"may_change":[],"known_failures":[],"env":{},"hidden_tree":null},"tree":"50a0bf73442df4add7d727ed3ebbc4176c8c19be","next_turn":null,"attempts_left":2,"round":1,"interruptions":0,"session_id":null,"report":"","persons_review":null,"unsandboxed_since":null}');
INSERT INTO "tasks" VALUES(3,'2e773c3be1cf','default','local','running',NULL,'{"id":"2e773c3be1cf","status":"running","verdict":null,"goal":"test $KERYX_ATTEMPT = 2 || sleep 60; touch z","workspace":null,"runner":"shell","cost":{"usd":null,"basis":"unknown","tokens":null,"known_usd":0.0},"created_at":"2026-12-25T15:25:02.882638Z","updated_at":"2026-12-25T15:25:02.953718Z","project":"default","submitted_by":"local","in_place":false,"findings":[],"acceptance":null,"attempts":[{"number":1,"reason":"goal","status":"running","started_at":"2026-12-25T15:25:02.953353Z","ended_at":null,"session_id":null,"isolation":"bubblewrap","tool_calls":0,"denied":[],"result":null,"verdict":null,"receipt":null,"error":null,"cost":{"usd":null,"basis":"unknown","tokens":null,"known_usd":0.0}}],"report":null,"error":null,"evidence":null,"checks":[],"reviews":[],"artifacts":[],"base":"4b825dc642cb6eb9a060e54bf8d69288fbee4904","result":null,"files_changed":null,"isolation":null,"receipt":null,"applied":null}','{"request":"572228bc59d47c25585050e083c9d7b26b03638976f1321008e2e1b3d90f53f8","spec":{"checks":[{"hidden":false,"network":false,"timeout_seconds":600.0,"kind":"command","run":"test -f z","report":null,"files":{}}],"setup":[],"may_change":[],"known_failures":[],"hidden_files":[],"network":false,"env":{},"goal":"test $KERYX_ATTEMPT = 2 || sleep 60; touch z","workspace":null,"runner":"shell","profile":null,"max_attempts":3,"timeout_seconds":null,"in_place":false},"toolchain":{"path":"/usr/bin:/bin","hermes_home":null},"base":{"workspace":null,"tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904","ignore_rules":"847390257f71800c9daa780056f0cf1be9ecff8e","environment":[],"withheld":[]},"criteria":{"goal":"test $KERYX_ATTEMPT = 2 || sleep 60; touch z","checks":[{"check":{"hidden":false,"network":false,"timeout_seconds":600.0,"kind":"command","run":"test -f z","report":null,"files":{}},"origin":"task"}],"bullets":[],"setup":[],"may_change":[],"known_failures":[],"env":{},"hidden_tree":null},"tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904","next_turn":{"reason":"goal","follow_up":""},"attempts_left":3,"round":1,"interruptions":0,"session_id":null,"report":"","persons_review":null,"unsandboxed_since":null}');
INSERT INTO "tasks" VALUES(4,'824457d05d93','default','local','queued',NULL,'{"id":"824457d05d93","status":"queued","verdict":null,"goal":"touch w","workspace":null,"runner":"shell","cost":{"usd":null,"basis":"unknown","tokens":null,"known_usd":0.0},"created_at":"2026-12-25T15:25:02.894901Z","updated_at":"2026-12-25T15:25:02.894907Z","project":"default","submitted_by":"local","in_place":false,"findings":[],"acceptance":null,"attempts":[],"report":null,"error":null,"evidence":null,"checks":[],"reviews":[],"artifacts":[],"base":"4b825dc642cb6eb9a060e54bf8d69288fbee4904","result":null,"files_changed":null,"isolation":null,"receipt":null,"applied":null}','{"request":"0d922175af7364f6744ddfdeca12c5e41df9a6c2b454ca290804a6cb1a11d70b","spec":{"checks":[{"hidden":false,"network":false,"timeout_seconds":600.0,"kind":"command","run":"test -f w","report":null,"files":{}}],"setup":[],"may_change":[],"known_failures":[],"hidden_files":[],"network":false,"env":{},"goal":"touch w","workspace":null,"runner":"shell","profile":null,"max_attempts":3,"timeout_seconds":null,"in_place":false},"toolchain":{"path":"/usr/bin:/bin","hermes_home":null},"base":{"workspace":null,"tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904","ignore_rules":"847390257f71800c9daa780056f0cf1be9ecff8e","environment":[],"withheld":[]},"criteria":{"goal":"touch w","checks":[{"check":{"hidden":false,"network":false,"timeout_seconds":600.0,"kind":"command","run":"test -f w","report":null,"files":{}},"origin":"task"}],"bullets":[],"setup":[],"may_change":[],"known_failures":[],"env":{},"hidden_tree":null},"tree":"4b825dc642cb6eb9a060e54bf8d69288fbee4904","next_turn":{"reason":"goal","follow_up":""},"attempts_left":3,"round":1,"interruptions":0,"session_id":null,"report":"","persons_review":null,"unsandboxed_since":null}');
CREATE TABLE tokens (
	sha256 VARCHAR NOT NULL, 
	project VARCHAR NOT NULL, 
	principal VARCHAR NOT NULL, 
	created_at FLOAT NOT NULL, 
	PRIMARY KEY (sha256)
);
INSERT INTO "tokens" VALUES('5dbde8b34f7af0585dc52dd68ef0535a007b77e04312e1fa4aede645c7036833','default','local',1.79821230105150103566e+09);
INSERT INTO "tokens" VALUES('94461d7bc9051753502ce629c8a7da6c53235e91e7435019224814c97f06cc90','default','local-agent',1.79821230105424022674e+09);
INSERT INTO "tokens" VALUES('c17d93cec106bf70ac4d7f42e33fa0db979da2d3c9d30b631a1aed70914775f7','default','ci',1.79821230213468289367e+09);
CREATE TABLE workflow_events (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_events_history (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, function_id, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid)
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_input (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    inputs TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_input" VALUES('8f7809ca0551/1','{"namedArgs":{},"positionalArgs":["8f7809ca0551",1]}',1798212302000);
INSERT INTO "workflow_input" VALUES('8d987fe4bc06/1','{"namedArgs":{},"positionalArgs":["8d987fe4bc06",1]}',1798212302000);
INSERT INTO "workflow_input" VALUES('2e773c3be1cf/1','{"namedArgs":{},"positionalArgs":["2e773c3be1cf",1]}',1798212302000);
INSERT INTO "workflow_input" VALUES('824457d05d93/1','{"namedArgs":{},"positionalArgs":["824457d05d93",1]}',1798212302000);
CREATE TABLE workflow_output (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    output TEXT,
    error TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_output" VALUES('8f7809ca0551/1','null',NULL,1798212302000);
INSERT INTO "workflow_output" VALUES('8d987fe4bc06/1','null',NULL,1798212302000);
CREATE TABLE workflow_schedules (
    schedule_id TEXT PRIMARY KEY,
    schedule_name TEXT NOT NULL UNIQUE,
    workflow_name TEXT NOT NULL,
    workflow_class_name TEXT,
    schedule TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'ACTIVE',
    context TEXT NOT NULL
, "last_fired_at" TEXT DEFAULT NULL, "automatic_backfill" BOOLEAN NOT NULL DEFAULT FALSE, "cron_timezone" TEXT DEFAULT NULL, "queue_name" TEXT DEFAULT NULL, "application_name" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL, "queue_partition_key" TEXT DEFAULT NULL);
CREATE TABLE workflow_status (
    workflow_uuid TEXT PRIMARY KEY,
    status TEXT,
    name TEXT,
    authenticated_user TEXT,
    assumed_role TEXT,
    authenticated_roles TEXT,
    request TEXT,
    output TEXT,
    error TEXT,
    executor_id TEXT,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    application_version TEXT,
    application_id TEXT,
    class_name TEXT DEFAULT NULL,
    config_name TEXT DEFAULT NULL,
    recovery_attempts INTEGER DEFAULT 0,
    queue_name TEXT,
    workflow_timeout_ms INTEGER,
    workflow_deadline_epoch_ms INTEGER,
    inputs TEXT,
    started_at_epoch_ms INTEGER,
    deduplication_id TEXT,
    priority INTEGER NOT NULL DEFAULT 0
, queue_partition_key TEXT, forked_from TEXT, "owner_xid" TEXT DEFAULT NULL, "parent_workflow_id" TEXT DEFAULT NULL, "serialization" TEXT DEFAULT NULL, "delay_until_epoch_ms" BIGINT DEFAULT NULL, "was_forked_from" BOOLEAN NOT NULL DEFAULT FALSE, "rate_limited" BOOLEAN NOT NULL DEFAULT FALSE, "completed_at" BIGINT, "attributes" TEXT, "schedule_name" TEXT, "debounce_deadline_epoch_ms" BIGINT DEFAULT NULL, "is_debounced" BOOLEAN NOT NULL DEFAULT FALSE, "application_name" TEXT DEFAULT NULL, "creator_xid" TEXT DEFAULT NULL, "suspend_key" TEXT DEFAULT NULL, "archive_pending" BOOLEAN DEFAULT NULL, "result_waiter_ids" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL);
INSERT INTO "workflow_status" VALUES('8f7809ca0551/1','SUCCESS','task',NULL,NULL,NULL,NULL,NULL,NULL,'local',1798212302000,1798212302000,'1',NULL,NULL,NULL,1,'tasks',NULL,NULL,NULL,1798212302000,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798212302000,'null',NULL,NULL,0,'keryx','b5873034-6989-4f46-becc-38890407df62',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('8d987fe4bc06/1','SUCCESS','task',NULL,NULL,NULL,NULL,NULL,NULL,'local',1798212302000,1798212302000,'1',NULL,NULL,NULL,1,'tasks',NULL,NULL,NULL,1798212302000,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798212302000,'null',NULL,NULL,0,'keryx','fd616ff8-e71a-458e-a179-aae475adc479',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('2e773c3be1cf/1','PENDING','task',NULL,NULL,NULL,NULL,NULL,NULL,'local',1798212302000,1798212302000,'1',NULL,NULL,NULL,1,'tasks',NULL,NULL,NULL,1798212302000,NULL,0,NULL,NULL,'21445331-1383-4e65-ba16-fb705b73423f',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'keryx','8479c35b-02a9-4d82-ba87-5b3dae0b9825',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('824457d05d93/1','ENQUEUED','task',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798212302000,1798212302000,'1',NULL,NULL,NULL,0,'tasks',NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'keryx','14d31fce-3340-4694-8a9b-8d002e2a213c',NULL,NULL,NULL,NULL,NULL);
CREATE UNIQUE INDEX tasks_by_id ON tasks (id);
CREATE UNIQUE INDEX tasks_by_key ON tasks (project, idempotency_key);
CREATE INDEX tasks_by_project ON tasks (project, seq);
CREATE INDEX tasks_by_status ON tasks (status, seq);
CREATE INDEX events_by_task ON events (task_id, seq);
CREATE INDEX workflow_status_created_at_index ON workflow_status (created_at);
CREATE INDEX idx_workflow_topic ON notifications (destination_uuid, topic);
CREATE INDEX "idx_workflow_status_delayed" ON "workflow_status" ("delay_until_epoch_ms") WHERE status = 'DELAYED';
CREATE INDEX "idx_workflow_status_forked_from" ON "workflow_status" ("forked_from") WHERE "forked_from" IS NOT NULL;
CREATE INDEX "idx_workflow_status_parent_workflow_id" ON "workflow_status" ("parent_workflow_id") WHERE "parent_workflow_id" IS NOT NULL;
CREATE UNIQUE INDEX "uq_workflow_status_dedup_id" ON "workflow_status" ("queue_name", "deduplication_id") WHERE "deduplication_id" IS NOT NULL;
CREATE INDEX "idx_workflow_status_pending" ON "workflow_status" ("created_at") WHERE "status" = 'PENDING';
CREATE INDEX "idx_workflow_status_failed" ON "workflow_status" ("status", "created_at") WHERE "status" IN ('ERROR', 'CANCELLED', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED');
CREATE INDEX "idx_workflow_status_rate_limited" ON "workflow_status" ("queue_name", "started_at_epoch_ms") WHERE "rate_limited" = TRUE;
CREATE INDEX "idx_workflow_status_completed_at" ON "workflow_status" ("completed_at") WHERE "completed_at" IS NOT NULL;
CREATE INDEX "idx_workflow_status_started_at" ON "workflow_status" ("started_at_epoch_ms") WHERE "started_at_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_workflow_status_schedule_name" ON "workflow_status" ("schedule_name") WHERE "schedule_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_owner_version"
    ON application_versions ("application_name", "version_name")
    WHERE "application_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_unclaimed_version"
    ON application_versions ("version_name")
    WHERE "application_name" IS NULL;
CREATE INDEX idx_workflow_input_retention
    ON workflow_input (retention_timestamp);
CREATE INDEX idx_workflow_output_retention
    ON workflow_output (retention_timestamp);
CREATE INDEX idx_operation_outputs_retention
    ON operation_outputs (retention_timestamp);
CREATE INDEX "idx_workflow_status_in_flight_v2" ON "workflow_status" ("queue_name", "status", "priority", "created_at", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING');
CREATE INDEX "idx_workflow_status_partition_dequeue_v3" ON "workflow_status" ("queue_name", "status", "queue_partition_key", "priority", "created_at", "workflow_uuid", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING') AND "queue_partition_key" IS NOT NULL;
CREATE INDEX "idx_operation_outputs_completed_at_function_name_v2" ON "operation_outputs" ("completed_at_epoch_ms", "function_name", "application_name");
CREATE INDEX "idx_application_versions_timestamp" ON "application_versions" ("version_timestamp" DESC);
CREATE INDEX "idx_application_versions_owner_timestamp" ON "application_versions" ("application_name", "version_timestamp" DESC);
CREATE INDEX "idx_workflow_status_suspended" ON "workflow_status" ("delay_until_epoch_ms") WHERE "status" = 'SUSPENDED';
CREATE INDEX "idx_workflow_status_deadline_v2" ON "workflow_status" ("workflow_deadline_epoch_ms") WHERE "status" IN ('ENQUEUED', 'PENDING', 'DELAYED', 'SUSPENDED') AND "workflow_deadline_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_external_objects_store_created_at" ON "external_objects" ("store_id", "created_at");
CREATE INDEX "idx_workflow_status_archive_pending" ON "workflow_status" ("application_name", "completed_at", "workflow_uuid") WHERE "archive_pending" IS TRUE;
CREATE INDEX "idx_workflow_status_object" ON "workflow_status" ("object_name", "created_at", "application_name") WHERE "object_name" IS NOT NULL;
CREATE INDEX "idx_workflow_status_object_id" ON "workflow_status" ("object_id", "created_at", "application_name") WHERE "object_id" IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',12);
COMMIT;

-- Version 1 of the state database. A released schema never changes: later ones are files of their own.
--
-- A job's id is its run's id << 32 | its index, so a run's jobs are one range of rows.
-- Times are Unix milliseconds. The large columns hold protobuf messages, and come last in their rows.

CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE keys (
    id INTEGER PRIMARY KEY,
    role INTEGER NOT NULL, -- 0 for the coordinator's own
    secret BLOB NOT NULL,
    expires_ms INTEGER     -- NULL for the key in the join file
);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    token INTEGER NOT NULL UNIQUE,
    digest BLOB NOT NULL,
    name TEXT NOT NULL,
    job_count INTEGER NOT NULL,
    state INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    submitted_ms INTEGER NOT NULL,
    ended_ms INTEGER,
    counts BLOB
);

CREATE TABLE run_contents (
    run INTEGER PRIMARY KEY,
    submission BLOB NOT NULL,
    outputs BLOB
);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    state INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    losses INTEGER NOT NULL DEFAULT 0,
    cached INTEGER NOT NULL DEFAULT 0,
    key BLOB,                            -- set once its parents are done, if it is cacheable
    reusable INTEGER NOT NULL DEFAULT 0, -- its result answers for any job with this key
    worker TEXT,
    elapsed_us INTEGER,
    error TEXT,
    progress BLOB,
    result BLOB,
    spec BLOB NOT NULL
);
CREATE INDEX jobs_by_key ON jobs (key) WHERE key IS NOT NULL;

CREATE TABLE attempts (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    job INTEGER NOT NULL, -- its index
    session INTEGER NOT NULL,
    worker TEXT NOT NULL,
    host TEXT NOT NULL,
    started_ms INTEGER NOT NULL,
    ended_ms INTEGER,
    ending INTEGER,       -- NULL while it is live
    error TEXT
);
CREATE INDEX attempts_by_run ON attempts (run);

CREATE TABLE checkpoints (
    job INTEGER PRIMARY KEY,
    key BLOB, -- the job's, without the numerics version
    step INTEGER NOT NULL,
    checkpoint BLOB NOT NULL
);
CREATE INDEX checkpoints_by_key ON checkpoints (key) WHERE key IS NOT NULL;

-- Who needs which blob: a job's id for its checkpoint, or the last id in its run's range for the run itself.
CREATE TABLE blob_uses (
    owner INTEGER NOT NULL,
    hash BLOB NOT NULL,
    PRIMARY KEY (owner, hash)
) WITHOUT ROWID;
CREATE INDEX blob_uses_by_hash ON blob_uses (hash);

CREATE TABLE log (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    at_ms INTEGER NOT NULL,
    job TEXT,
    worker TEXT,
    text TEXT NOT NULL
);
CREATE INDEX log_by_run ON log (run);

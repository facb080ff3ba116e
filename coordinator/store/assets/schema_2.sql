-- From version 1 to 2.

ALTER TABLE runs ADD COLUMN owner TEXT;
ALTER TABLE runs ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN origin INTEGER NOT NULL DEFAULT 0; -- a store_origin
ALTER TABLE jobs ADD COLUMN rejections INTEGER NOT NULL DEFAULT 0;
ALTER TABLE attempts ADD COLUMN slot INTEGER NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN attempt INTEGER NOT NULL DEFAULT 0; -- that saved it; 0 if it was inherited

-- Worker processes that were told to drain, and have not said goodbye.
CREATE TABLE drains (session INTEGER PRIMARY KEY);

-- A HistoryRun for each run that has ended. It stays when the run is forgotten.
CREATE TABLE history (
    run INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX history_by_name ON history (name);

-- Format 1. Every `body` is JSON, without the fields that are at their default.

CREATE TABLE jobs (
    id TEXT PRIMARY KEY,        -- a digest of the stage and the settings
    stage TEXT NOT NULL,
    settings TEXT NOT NULL,     -- those that affect results
    address TEXT NOT NULL,      -- where its model was last found
    started INTEGER NOT NULL    -- counts up each time any job starts or resumes
);

CREATE TABLE tasks (fingerprint TEXT PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE nodes (id TEXT PRIMARY KEY, parent TEXT REFERENCES nodes, body TEXT NOT NULL);

CREATE TABLE episodes (
    id TEXT PRIMARY KEY,
    job TEXT NOT NULL REFERENCES jobs,
    task TEXT NOT NULL REFERENCES tasks,
    leaf TEXT REFERENCES nodes, -- null if the environment never started
    split TEXT NOT NULL,
    method TEXT NOT NULL,
    outcome TEXT NOT NULL,
    body TEXT NOT NULL
);

CREATE INDEX episodes_by_task ON episodes (task);

-- Every attempt at an example, accepted or not. One that was turned down before it ran has no episode.
CREATE TABLE candidates (
    id TEXT PRIMARY KEY,        -- the episode's
    job TEXT NOT NULL REFERENCES jobs,
    task TEXT NOT NULL REFERENCES tasks,
    method TEXT NOT NULL,
    family TEXT NOT NULL,
    content TEXT,               -- a digest of an accepted example, to find duplicates
    body TEXT NOT NULL
);

CREATE TABLE diagnoses (
    episode TEXT PRIMARY KEY REFERENCES episodes,
    basis TEXT NOT NULL,        -- the environment and the critic that it was made with
    body TEXT                   -- null if no wrong turn was found
);

CREATE TABLE labels (episode TEXT PRIMARY KEY REFERENCES episodes, body TEXT NOT NULL);

CREATE TABLE histories (
    task TEXT NOT NULL REFERENCES tasks,
    environment TEXT NOT NULL,
    leaf TEXT REFERENCES nodes, -- null, with the body, if the task has no erroneous history
    body TEXT,
    PRIMARY KEY (task, environment)
);

CREATE TABLE spending (
    stage TEXT NOT NULL,
    role TEXT NOT NULL,
    model TEXT NOT NULL,
    calls INTEGER NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    sampled_tokens INTEGER NOT NULL,
    guessed_calls INTEGER NOT NULL, -- those for which the model reported no usage
    cost REAL,                  -- null if no call had a price
    PRIMARY KEY (stage, role, model)
);

-- What unfinished work has paid for. It reads these back when it resumes, and deletes them when it ends.
CREATE TABLE replies (
    work TEXT NOT NULL,         -- a job, or a stage that has none
    request TEXT NOT NULL,      -- a digest
    message TEXT NOT NULL,
    finish TEXT NOT NULL,
    usage TEXT NOT NULL,
    PRIMARY KEY (work, request)
);

PRAGMA user_version = 1;

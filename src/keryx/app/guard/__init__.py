"""The guard: judging the sessions that people run themselves, through their agent's hooks."""

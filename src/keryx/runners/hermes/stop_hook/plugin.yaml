name: keryx-guard
version: "1"
description: Has Keryx judge the change and the report when the agent wants to stop.

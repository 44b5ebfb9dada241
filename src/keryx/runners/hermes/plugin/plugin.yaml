name: keryx
version: "3"
description: Holds dangerous calls and blocked kanban cards for a decision in Keryx, and reports on a Keryx task.

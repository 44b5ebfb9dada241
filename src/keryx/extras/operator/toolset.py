"""The tools that read and change a Hermes install."""

from keryx.extras.operator import commands, config, cron, env, files, gateway, memory, sessions, skills, undo
from keryx.extras.tools.declare import tools_in

TOOLS = tools_in(files, memory, skills, sessions, cron, config, env, gateway, commands, undo)

"""The folder from which a task's conversation goes on, and sharing it among several hubs."""

from pathlib import Path

from keryx.core.home import Home
from keryx.db.store import Store
from keryx.runners.pool import AgentInstance


def task_folder(home: Home, task_id: str) -> Path:
    folder = home.folder("tasks") / task_id
    folder.mkdir(exist_ok=True)
    return folder


def conversation_of(store: Store, home: Home, task_id: str) -> Path:
    """Return the task's folder, as the hub that last worked on it left it."""
    if shared := store.shared:
        for name in shared.names(f"tasks/{task_id}"):
            shared.get(name, home.root / name)
    return task_folder(home, task_id)


def share_conversation(store: Store, home: Home, task_id: str, agent: AgentInstance) -> None:
    """Share the agent's state before the end of its turn is stored, since any hub may take the next."""
    if store.shared and agent.session.id:
        agent.keep_state_in(task_folder(home, task_id))
        share_folder(store, home, task_id)


def share_folder(store: Store, home: Home, task_id: str) -> None:
    if shared := store.shared:
        for file in filter(Path.is_file, task_folder(home, task_id).rglob("*")):
            shared.put(str(file.relative_to(home.root)), file, replace=True)

"""A Hermes home: finding the user's, and deriving one for a task. Hermes itself is only ever run."""

from keryx.hermes._derive import GATEWAY_MARK, STATE_FILES, derive_home
from keryx.hermes._guard import Guard, Use
from keryx.hermes._install import has_outdated_gate, install_gate
from keryx.hermes._installation import Installation
from keryx.hermes._lending import Lending, hand_back
from keryx.hermes._login import LoginKeeper
from keryx.hermes._profile import Profile
from keryx.hermes._scripted import scripted_lending
from keryx.hermes._session_turn import add_turn, lend_session
from keryx.hermes._sessions import Message, Session, Sessions, SessionUsage, opened, search_terms, sessions_of
from keryx.hermes._toolsets import tools_in

__all__ = [
    "GATEWAY_MARK",
    "STATE_FILES",
    "Guard",
    "Installation",
    "Lending",
    "LoginKeeper",
    "Message",
    "Profile",
    "Session",
    "SessionUsage",
    "Sessions",
    "Use",
    "add_turn",
    "derive_home",
    "hand_back",
    "has_outdated_gate",
    "install_gate",
    "lend_session",
    "opened",
    "scripted_lending",
    "search_terms",
    "sessions_of",
    "tools_in",
]

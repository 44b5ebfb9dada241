"""The gate's parts: what may be asked for, the policy, people's answers, and the actuators that act."""

from keryx.gate._actuators import Delivery, perform
from keryx.gate._answers import answered, check_answer, edited
from keryx.gate._credentials import actuator_secrets, exposures, lacks
from keryx.gate._declarations import HITLY, Declaration
from keryx.gate._gate import Gate
from keryx.gate._judge import Judge, Judged, acted_after_the_backup
from keryx.gate._outbound import check_callback, notify, post_callback, post_webhook
from keryx.gate._upstream import upstream_actions

__all__ = [
    "HITLY",
    "Declaration",
    "Delivery",
    "Gate",
    "Judge",
    "Judged",
    "acted_after_the_backup",
    "actuator_secrets",
    "answered",
    "check_answer",
    "check_callback",
    "edited",
    "exposures",
    "lacks",
    "notify",
    "perform",
    "post_callback",
    "post_webhook",
    "upstream_actions",
]

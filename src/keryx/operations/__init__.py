"""Each operation, declared once. Tools, routes, the reference and the permission check all come from here."""

from keryx.operations._catalogue import (
    HUB_STATUS,
    OPERATIONS,
    TASK_ACCEPT,
    TASK_APPLY,
    TASK_CANCEL,
    TASK_EVENTS,
    TASK_EVIDENCE,
    TASK_GET,
    TASK_LIST,
    TASK_REPLY,
    TASK_REVIEW,
    TASK_RUN,
)
from keryx.operations._operation import MAX_REQUEST_BYTES, TOOLCHAIN_HEADER, Operation, Service

__all__ = [
    "HUB_STATUS",
    "MAX_REQUEST_BYTES",
    "OPERATIONS",
    "TASK_ACCEPT",
    "TASK_APPLY",
    "TASK_CANCEL",
    "TASK_EVENTS",
    "TASK_EVIDENCE",
    "TASK_GET",
    "TASK_LIST",
    "TASK_REPLY",
    "TASK_REVIEW",
    "TASK_RUN",
    "TOOLCHAIN_HEADER",
    "Operation",
    "Service",
]

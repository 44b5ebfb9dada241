"""Limits on wrong passwords that bound a guesser and do not lock the user out."""

import asyncio
import contextlib
from collections.abc import Callable

from keryx.model.errors import TooMany
from keryx.model.principal import Principal
from keryx.model.rate import MAX_KEYS, RateLimit

_CHECKS_AT_ONCE, _MOST_WAITING = 2, 64


class Guesses:
    """A guess is counted before it is tried, so that those sent side by side count too. For the event loop alone."""

    def __init__(self) -> None:
        self._of_a_pair = RateLimit("wrong passwords for that name from this address", 5, seconds=300)
        self._of_an_address = RateLimit("wrong passwords from this address", 60)
        self._of_a_name = RateLimit("wrong passwords for that name from all addresses", 50, seconds=600)
        self._of_a_user = RateLimit("wrong passwords", 5, seconds=300)
        self._turns, self._waiting = asyncio.Semaphore(_CHECKS_AT_ONCE), 0

    async def by_a_stranger(self, address: str, name: str, attempt: Callable[[], str]) -> str:
        if self._waiting >= _MOST_WAITING:
            raise TooMany("too many sign-ins at once; try again in a moment")
        name = name.lower()
        # Names share as many counters as a limit keeps, so that a flood of other names cannot push one out.
        counter = str(hash(name) % MAX_KEYS)
        limits = ((self._of_a_pair, f"{address} {name}"), (self._of_an_address, address), (self._of_a_name, counter))
        with contextlib.ExitStack() as refund:  # a guess that is refused untried uses up nothing
            for limit, key in limits:
                limit.take(key)
                refund.callback(limit.give_back, key)
            refund_if_right = refund.pop_all()
        self._waiting += 1
        try:
            async with self._turns:  # here, so that a flood holds no threads
                session = await asyncio.to_thread(attempt)
        finally:
            self._waiting -= 1
        refund_if_right.close()
        return session

    async def by_the_user(self, user: Principal, attempt: Callable[[], str]) -> str:
        """From a browser in which that user is or was signed in. No stranger can use up this allowance."""
        self._of_a_user.take(user.id)
        session = await asyncio.to_thread(attempt)
        self._of_a_user.give_back(user.id)
        return session

"""The graph of entities and relations, with those that rules infer. Entity names ignore case."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from keryx.core.errors import TooLarge
from keryx.extras.knowledge.records import Relation
from keryx.extras.settings import Rule

MAX_INFERRED = 50_000
_MAX_TRIES = 500_000
_SOURCES_NAMED = 20


def _key(name: str) -> str:
    return name if name.startswith("/") else name.casefold()


class KnowledgeGraph:
    def __init__(self, stated: Iterable[Relation], rules: Sequence[Rule]) -> None:
        """Apply the rules to the stated relations. Nothing inferred is stored, so none outlives its facts."""
        self._around: dict[str, list[Relation]] = defaultdict(list)
        self._objects: dict[tuple[str, str], list[Relation]] = defaultdict(list)
        self._subjects: dict[tuple[str, str], list[Relation]] = defaultdict(list)
        pending = deque(stated)
        known = {(_key(each.subject), each.relation, _key(each.object)) for each in pending}
        room, tries = len(known) + MAX_INFERRED, itertools.count()
        while pending:
            self._add(relation := pending.popleft())
            for rule, chain in ((each, chain) for each in rules for chain in self._chains(each, relation)):
                subject, object_ = (chain[0].subject, chain[-1].object)[:: -1 if rule.inverse else 1]
                if (triple := (_key(subject), rule.then, _key(object_))) not in known and triple[0] != triple[2]:
                    known.add(triple)
                    pending.append(_inferred(subject, rule, object_, chain))
                if len(known) > room or next(tries) > _MAX_TRIES:
                    raise TooLarge(f"the rules give more than {MAX_INFERRED:,} relations, or in {_MAX_TRIES:,} ways")

    def neighbours(self, entity: str, depth: int) -> list[Relation]:
        """Return the relations within `depth` steps of the entity, in either direction, nearest first."""
        found: dict[int, Relation] = {}
        seen = rim = {_key(entity)}
        for _ in range(depth):
            found |= {id(each): each for name in sorted(rim) for each in self._around.get(name, ())}
            rim = {_key(name) for each in found.values() for name in (each.subject, each.object)} - seen
            seen = seen | rim
        return list(found.values())

    def path(self, start: str, end: str) -> list[Relation]:
        """Return a shortest chain of relations, in either direction, or an empty list if there is none."""
        ways: dict[str, list[Relation]] = {_key(start): []}
        pending = deque(ways)
        while pending and _key(end) not in ways:
            for relation in self._around.get(name := pending.popleft(), ()):
                for other in {_key(relation.subject), _key(relation.object)} - ways.keys():
                    ways[other] = [*ways[name], relation]
                    pending.append(other)
        return ways.get(_key(end), [])

    def _add(self, relation: Relation) -> None:
        subject, object_ = _key(relation.subject), _key(relation.object)
        self._objects[subject, relation.relation].append(relation)
        self._subjects[object_, relation.relation].append(relation)
        for name in {subject, object_}:
            self._around[name].append(relation)

    def _chains(self, rule: Rule, relation: Relation) -> Iterator[tuple[Relation, ...]]:
        """Yield the chains of relations that include this one and match the rule."""
        if rule.when == (relation.relation,):
            yield (relation,)
        if len(rule.when) == 2 and relation.relation == rule.when[0]:
            yield from ((relation, each) for each in self._objects.get((_key(relation.object), rule.when[1]), ()))
        if len(rule.when) == 2 and relation.relation == rule.when[1]:
            yield from ((each, relation) for each in self._subjects.get((_key(relation.subject), rule.when[0]), ()))


def _inferred(subject: str, rule: Rule, object_: str, chain: Sequence[Relation]) -> Relation:
    because = tuple(dict.fromkeys(source for each in chain for source in each.because or [each.source]))[
        :_SOURCES_NAMED
    ]
    return Relation(subject=subject, relation=rule.then, object=object_, source=f"rule {rule}", because=because)

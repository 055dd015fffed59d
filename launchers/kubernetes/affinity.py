"""Required node affinities, as pods and volumes state them."""

from collections.abc import Mapping
from dataclasses import dataclass

from launchers.kubernetes.api import Json

NODE_NAME = "the node's name"
"""Stands for the field `metadata.name`. No label can have this key."""


@dataclass(frozen=True, slots=True)
class Rule:
    key: str
    operator: str
    values: tuple[str, ...]

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


Term = tuple[Rule, ...]
"""All of its rules must hold."""
Affinity = tuple[Term, ...]
"""One of its terms must hold."""
ANYWHERE: Affinity = ((),)


def read_affinity(required: Json | None) -> Affinity:
    if not required:
        return ANYWHERE
    terms = (read_rules(each, "matchExpressions") + _names(each) for each in required.get("nodeSelectorTerms") or ())
    # To Kubernetes, an empty term matches no node.
    return tuple(filter(None, terms))


def read_rules(holder: Json, field: str) -> Term:
    rules = holder.get(field) or ()
    return tuple(Rule(each["key"], each.get("operator", "In"), tuple(each.get("values") or ())) for each in rules)


def allows(affinity: Affinity, node: str, labels: Mapping[str, str]) -> bool:
    name = {NODE_NAME: node}
    return any(all(rule.holds(name if rule.key == NODE_NAME else labels) for rule in term) for term in affinity)


def _names(term: Json) -> Term:
    return tuple(Rule(NODE_NAME, rule.operator, rule.values) for rule in read_rules(term, "matchFields"))

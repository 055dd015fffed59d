"""What `kubectl get nodes` prints: one Node, a List of them, or several documents."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from formats.errors import UnreadableFile, at, quoted
from formats.fields import Fields, mapping, mappings, scalar
from formats.inventory_builder import InventoryBuilder
from formats.kubernetes.node import has_reported, read_node, ready_condition


def read_node_list(documents: Sequence[Fields]) -> InventoryBuilder:
    objects = list(_objects(documents))
    nodes = [fields for kind, fields in objects if kind == "Node"]
    others = Counter(kind for kind, _ in objects if kind != "Node")
    summary = ", ".join(f"{count} x {quoted(kind)}" for kind, count in others.most_common(5))
    if others and not nodes:
        raise UnreadableFile(f"the file holds no Node, only {summary}; use `kubectl get nodes -o json`")

    builder = InventoryBuilder()
    if others:
        builder.warnings.append(f"objects that are not nodes are ignored ({summary})")
    for position, node in enumerate(nodes, 1):
        with at(f"node {position}"):
            name = scalar(mapping(node, "metadata"), "name")
        with at(f"node {quoted(name) if name else position}"):
            if node is documents[-1]:
                _check_complete(node)
            builder.add(read_node(node))
    return builder


def _objects(documents: Iterable[Fields]) -> Iterator[tuple[str, Fields]]:
    for document in documents:
        kind = scalar(document, "kind")
        if "items" not in document:
            yield kind or "Node", document
            continue
        # kubectl sorts keys, so the kind follows the items; and YAML, unlike JSON, still parses when it is cut.
        if "apiVersion" in document and not kind.endswith("List"):
            raise UnreadableFile("the file is cut short: `kind: List` should follow the last node")
        if scalar(mapping(document, "metadata"), "continue"):
            raise UnreadableFile("the file is only one page of a longer list; use `kubectl get nodes -o json`")
        # The API server leaves the kind out of a NodeList's items.
        for item in mappings(document, "items"):
            yield scalar(item, "kind") or kind.removesuffix("List") or "Node", item


def _check_complete(node: Fields) -> None:
    """Refuse a last node that lacks its final fields, since the file may have been cut inside it."""
    if not has_reported(node):
        raise UnreadableFile("it has no status.capacity; the file is cut short, or not what `kubectl get` prints")
    from_a_cluster = mapping(node, "metadata").keys() & {"uid", "resourceVersion"}
    if from_a_cluster and ready_condition(node) is None:
        raise UnreadableFile("it has no Ready condition; the file is cut short")

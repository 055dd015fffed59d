"""The small lab's people, by what they may do in its project language/pretraining."""

ADMIN = {"admin"}
OPERATORS = ADMIN | {"operator"}
LEADERS = ADMIN | {"leader"}
MANAGERS = LEADERS | {"manager"}
MEMBERS = MANAGERS | {"researcher"}
SUBMITTERS = MEMBERS | {"outsider"}
EVERYONE = SUBMITTERS | OPERATORS

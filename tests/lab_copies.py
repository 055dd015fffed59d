"""The small lab is built once in a process. Each later test gets a copy of its rows, which is ten times quicker."""

import uuid
from copy import deepcopy

from django.apps import apps
from django.db import connection

from scheduling.models import Cluster, ClusterChange
from tests.lab import Lab

_built = []


def small_lab(traveller):
    """Call it inside the test's transaction."""
    with connection.cursor() as cursor:
        if _built:
            for statement, rows in _built[0][1]:
                cursor.executemany(statement, rows)
        else:
            _built.append((Lab(None), list(_rows(cursor))))
    lab = deepcopy(_built[0][0])
    # What a process remembers of a cluster is kept under its identity.
    lab.traveller, lab.cluster.identity = traveller, uuid.uuid4()
    Cluster.objects.update(identity=lab.cluster.identity)
    return lab


def _rows(cursor):
    for model in apps.get_models(include_auto_created=True):
        if model._meta.app_label not in ("auth", "contenttypes") and model is not ClusterChange:
            cursor.execute(f"SELECT * FROM {model._meta.db_table}")
            if rows := cursor.fetchall():
                yield f"INSERT INTO {model._meta.db_table} VALUES ({', '.join(['%s'] * len(rows[0]))})", rows

"""Values that jobs name and nobody reads back."""

from django.db import models
from django.db.models import Q

from budgets import clock
from budgets.models import Account, User


class Secret(models.Model):
    """It belongs to a person or to a project. Its name is that of the variable in which a job gets it."""

    owner = models.ForeignKey(User, models.CASCADE, null=True, blank=True, related_name="secrets", db_index=False)
    project = models.ForeignKey(Account, models.CASCADE, null=True, blank=True, related_name="secrets", db_index=False)
    name = models.CharField(max_length=100)
    encrypted_value = models.TextField(editable=False)
    set_by = models.ForeignKey(User, models.PROTECT, related_name="+", db_index=False)
    set_at = models.DateTimeField(default=clock.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["owner", "name"], name="secret_of_person_unique"),
            models.UniqueConstraint(fields=["project", "name"], name="secret_of_project_unique"),
            models.CheckConstraint(
                condition=Q(owner=None, project__isnull=False) | Q(owner__isnull=False, project=None),
                name="secret_has_one_holder",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} of {self.project or self.owner}"

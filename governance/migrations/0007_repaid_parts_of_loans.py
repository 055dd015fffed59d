"""A stored repayment names its loan only by the two parties and, in its reason, the loan's date."""

from typing import Any

from django.db import migrations


def count_repayments(apps: Any, schema_editor: Any) -> None:
    movements = apps.get_model("governance", "Movement").objects.order_by("pk")
    for repayment in movements.filter(kind="repayment"):
        parties = {"cluster": repayment.cluster_id, "source": repayment.target_id, "target": repayment.source_id}
        loans, left = movements.filter(kind="loan", settled_at__lte=repayment.at, **parties), repayment.gpu_seconds
        for loan in sorted(loans, key=lambda loan: f"{loan.at:%Y-%m-%d}" not in repayment.reason):
            part = min(left, loan.returned_gpu_seconds - loan.repaid_gpu_seconds)
            loan.repaid_gpu_seconds += part
            loan.save(update_fields=["repaid_gpu_seconds"])
            left -= part


class Migration(migrations.Migration):
    dependencies = [("governance", "0006_loans_follow_late_reports")]

    operations = [migrations.RunPython(count_repayments, migrations.RunPython.noop)]

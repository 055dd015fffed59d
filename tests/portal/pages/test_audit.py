import csv
import io


def exported(visitor, **query):
    body = visitor.client.get("/audit/export/", query).getvalue().decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(body, newline="")))


def test_the_audit_log_says_who_changed_what_from_what_and_why(lab, visitor):
    lab.set_hours({lab.evals: 100, lab.detection: 5})
    lab.wait(days=2)
    lab.move(lab.evals, lab.pretraining, 30, actor=lab.manager, reason="A deadline")
    outsider = visitor("outsider")
    assert "Budget: 0 GPU-hours → 100 GPU-hours" in outsider.read("/audit/", action="budget", account="language")
    assert [row["subject"] for row in exported(outsider, action="budget", account="vision")] == [
        "vision/detection on h100 in 2027-Q1"
    ]
    for query in ({"actor": "manager"}, {"q": "deadline"}, {"from": "2027-01-03", "to": "2027-01-03"}):
        [row] = exported(outsider, **query)
        assert (row["before"], row["reason"]) == ("source: 100 GPU-hours; target: 0 GPU-hours", "A deadline")


def test_an_exported_cell_never_begins_like_a_formula(lab, visitor):
    lab.ask(justification='=HYPERLINK("x"),\n"é"')
    assert exported(visitor("leader"), action="request")[0]["reason"] == '\'=HYPERLINK("x"),\n"é"'

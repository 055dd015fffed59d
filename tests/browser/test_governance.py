"""A quarter's business, as each person does it."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from playwright.sync_api import expect

from tests.installation import eventually

PASTE = """(field, text) => {
    const clipboardData = new DataTransfer();
    clipboardData.setData("text/plain", text);
    field.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }));
}"""


def in_days(days, hour=9):
    return f"{datetime.now(UTC) + timedelta(days=days):%Y-%m-%d}T{hour:02}:00"


def choose_next_quarter(page):
    page.get_by_label("Quarter").select_option(index=1)


def test_leadership_plans_budgets_windows_and_terms_and_the_audit_log_has_it_all(open_portal, page):
    portal = open_portal()
    portal.sign_in("leader")
    portal.go("Plans", "New plan")
    portal.sees("A draft changes nothing")
    portal.send("Start the draft", Title="Next quarter")

    def cell(account, cluster="h100"):
        return page.get_by_label(f"GPU-hours for {account} on {cluster}", exact=True)

    cell("language").fill("10k")
    cell("language").press("Enter")
    expect(cell("language/evals")).to_be_focused()
    page.keyboard.type("25 %")
    portal.sees("= 2,500", "7,500 in reserve")
    expect(cell("language/evals")).to_be_focused()
    block = "Project\tb200\th100\r\nvision/detection\t12,000\t4 GPUs for 3 weeks\r\npretraining\t\t9 000\r\n"
    cell("language/evals", "b200").evaluate(PASTE, block)
    portal.sees("= 2,016", "language is over-committed by 1,500 GPU-hours", "no field for it on this page: Project.")
    cell("language/pretraining").fill("7.5k")
    portal.send("Review and publish")
    portal.sees("projects gain 24,016 GPU-hours")

    portal.go("Add a window on h100")
    portal.fill(For="vision/detection", GPUs="8", Opens=in_days(200), Closes=in_days(200, 12), Repeats="Daily")
    portal.fill(Last_day=in_days(201)[:10], Name="Mornings")
    portal.sees("It clashes with no window")
    portal.send("Save the window")
    portal.send("Comment", Your_comment="Does this suit vision?")
    portal.sees("Mornings: 8 GPUs, shared, for vision/detection, every day", "Does this suit vision?")
    portal.send("Publish", Reason="As agreed", Publish_at=in_days(1)[:11] + "23:59")
    portal.sees("It will be published on")
    portal.send("Make it a draft again")
    portal.fill(Reason="As agreed")
    page.get_by_role("button", name="Publish", exact=True).dblclick()
    portal.sees("leader published it")

    portal.go("h100", "Terms", "New window")
    portal.fill(Name="Rival", GPUs="9", Opens=in_days(201, 11), Closes=in_days(201, 13))
    portal.sees("it clashes with “Mornings”")
    portal.send("Save the window", Opens=in_days(2), Closes=in_days(2, 13), Reason="A deadline")
    portal.sees("The next window is Rival")
    portal.fill(View="Quarter")
    expect(page.get_by_role("group", name="Quarter")).to_be_visible()
    portal.go("Cancel Rival")
    portal.send("Cancel the window", Reason="It has moved")
    portal.sees("The next window is Mornings")

    portal.go("Contract", "Edit, or override")
    portal.fill(For="vision")
    portal.sees("Contract of h100 for vision")
    portal.send("Save", Longest_protection="1 day", Reason="Long renders")
    portal.sees("Longest protection: 1 d")

    portal.go("Plans", "Next quarter")
    portal.send("Draft a revert")
    portal.send("Publish", Reason="Second thoughts")
    portal.sees("and lose 24,016")
    portal.go("Audit log")
    portal.fill(What="Budgets")
    expect(page.get_by_role("row")).to_have_count(11)
    portal.sees("Budget: 2,500 GPU-hours → 0 GPU-hours")
    with page.expect_download() as download:
        portal.go("Export as CSV")
    assert Path(download.value.path()).read_text().count("budget.set") == 10


def test_requests_are_decided_from_the_inbox_and_everyone_concerned_is_told(open_portal, page, chat, mailbox):
    portal = open_portal(
        TRANCHE_EMAIL_URL=f"smtp://127.0.0.1:{mailbox.port}", TRANCHE_WEBHOOK_INTERNAL_HOSTS="127.0.0.1"
    )
    portal.sign_in("admin")
    portal.go("Integrations")
    portal.send("Add the webhook", Name="Chat", Address=chat.url)
    portal.send("Send a test")
    portal.sees("Sent")
    portal.go("Movements", "Move hours")
    choose_next_quarter(page)
    portal.fill(Cluster="h100", From="Unallocated capacity", To="language/evals", **{"GPU-hours": "6k"})
    portal.sees("Nobody: 6,000 GPU-hours are not allocated to anybody")
    portal.send("Transfer", Reason="To begin with")

    portal.sign_in("researcher")
    portal.go("Ask for more")
    choose_next_quarter(page)
    portal.send("Send the request", Cluster="h100", Justification="For the paper", **{"GPU-hours": "-5"})
    portal.sees("GPU-hours cannot be negative")
    portal.send("Send the request", **{"GPU-hours": "8 GPUs for 2 weeks"})
    portal.sees("It is with the managers of language")

    portal.sign_in("manager")
    portal.go("Inbox")
    portal.sees("1 request waits for your decision")
    portal.go("2,688 GPU-hours for language/pretraining")
    portal.sees("language/evals loses 2,688 GPU-hours", "Did not use", "Could not get")
    portal.fill(Reason="Try with less", **{"GPU-hours": "2k"})
    portal.sees("language/evals loses 2,000 GPU-hours")
    page.get_by_role("button", name="Grant").dblclick()
    portal.sees("You have")
    told = "manager granted 2,000 GPU-hours of the request"
    eventually(lambda: any(told in post["text"] for post in chat.posts))
    [mail] = eventually(lambda: [each for each in mailbox.mails if each["To"] == "researcher@lab.example"])
    assert f"{portal.installation.url}/requests/1/" in mail.get_content()
    portal.go("Choose what you get")
    page.get_by_label("E-mail: A budget is spent").uncheck()
    portal.sees("E-mail goes to manager@lab.example")
    portal.send("Save")
    portal.go("Movements", "Move hours", "Lend")
    choose_next_quarter(page)
    quarter_s = portal.installation.python("from budgets.periods import *; print(plannable_periods()[1].ends_at)")
    portal.send(
        "Lend",
        Cluster="h100",
        From="language/evals",
        To="vision/detection",
        Until=quarter_s[:16].replace(" ", "T"),
        Reason="r",
        **{"GPU-hours": "500"},
    )
    portal.sees("500 GPU-hours are out on loan", "Request 1: Try with less")

    portal.sign_in("leader")
    portal.go("Requests", "Call a round")
    portal.send("Save", Deadline=in_days(2))
    portal.go("Ask for hours")
    portal.send(
        "Send the request", Project="vision/detection", Cluster="h100", Justification="All", **{"GPU-hours": "34k"}
    )
    portal.go("the round for")
    portal.fill(Fill_in="The same share for all, to fit")
    portal.sees("and leave 0 free")
    portal.send("Decide these", Reason="It is all that there is")
    portal.sees("Granted in part")
    portal.go("Its plan")
    portal.send("Publish", Reason="The round")
    portal.sees("The plan is published")

    portal.sign_in("admin")
    portal.go("People", "Edit researcher", "Deactivate")
    portal.sees("They are signed out at once")
    portal.send("Deactivate")
    portal.go("Accounts", "Edit language/pretraining")
    portal.send("Archive the account")
    portal.sees("Archived language/pretraining")
    assert sum(told in post["text"] for post in chat.posts) == 1
    assert "all agree" in portal.installation.tranche("check-ledger").stdout

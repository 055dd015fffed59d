"""From an empty installation to a charge in the ledger, with nothing but a browser and the command that it shows."""

import re

from playwright.sync_api import expect

from tests.portal.pages.test_clusters import LISTING


def fill(page, button, **fields):
    for label, text in fields.items():
        page.get_by_label(label.replace("_", " "), exact=True).fill(text)
    page.get_by_role("button", name=button, exact=True).click()


def follow_the_next_step(page, title):
    page.locator(".alert, .steps").get_by_role("link", name=title).click()


def test_a_budget_becomes_a_placement_and_a_charge(installation, page, check_accessibility):
    page.goto(installation.setup_url)
    check_accessibility()
    fill(page, "Create the lab", Name_of_the_lab="Test Lab", Username="admin", Password="a long password")
    check_accessibility()

    follow_the_next_step(page, "Add a cluster")
    page.get_by_label("Inventory file").set_input_files({"name": "n.txt", "mimeType": "text/plain", "buffer": LISTING})
    fill(page, "Add", Name="b200")
    follow_the_next_step(page, "Build the tree")
    fill(page, "Add", Name="speech")
    follow_the_next_step(page, "Set budgets")
    fill(page, "Review and publish", **{"GPU-hours for speech on b200": "-5"})
    expect(page.get_by_text("GPU-hours cannot be negative")).to_be_visible()
    check_accessibility()
    fill(page, "Review and publish", **{"GPU-hours for speech on b200": "0.5"})
    fill(page, "Publish", Reason="The first budget")
    expect(page.locator(".answer")).to_contain_text("admin published it")
    follow_the_next_step(page, "Connect a launcher")
    fill(page, "Make a token", Name_of_the_token="emulated")
    token = re.search(r"TRANCHE_TOKEN=(\S+)", page.locator("pre").inner_text())[1]

    page.goto(f"{installation.url}/jobs/new/")
    page.get_by_label("GPUs per replica").fill("6")
    expect(page.locator("#preview")).to_contain_text("A batch job: it costs 6 GPU-hours for each hour")
    fill(page, "Submit the job", Command="sleep 6")
    expect(page.locator(".answer")).to_contain_text("number 1 in the queue of b200")
    page.get_by_role("button", name="Cancel the job").focus()
    installation.start_launcher(token)
    expect(page.locator(".answer")).to_contain_text("It is running on b200")
    expect(page.get_by_role("button", name="Cancel the job")).to_be_focused()
    expect(page.locator(".answer")).to_contain_text("It cost 0.01 GPU-hours")
    check_accessibility()

    page.get_by_role("link", name="Ledger").click()
    page.get_by_label("Kind").select_option("charge")
    expect(page).to_have_url(re.compile("kind=charge"))
    expect(page.get_by_role("cell", name="Grant")).to_have_count(0)
    charges = page.locator("td[title]").evaluate_all("cells => cells.map(cell => parseInt(cell.title))")
    assert sum(charges) == -36
    assert "all agree" in installation.tranche("check-ledger").stdout

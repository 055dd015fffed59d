"""The demo lab's pages, as each kind of user finds them."""

import re

from playwright.sync_api import expect

WIDE, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
TOURS = {
    "Leader": ("The lab has used", ["budgets/", "budgets/edit/", "ledger/", "accounts/", "clusters/h100/calendar/"]),
    "Programme manager": (
        "You manage 5 projects",
        ["accounts/3/", "accounts/3/people/", "accounts/3/charges/", "requests/2/", "movements/"],
    ),
    "Researcher": ("GPU-hours|queue", ["jobs/", "jobs/new/", "jobs/300/", "clusters/b300/queue/", "tokens/"]),
    "Operator": ("1,624 GPUs are busy", ["clusters/b300/", "clusters/b300/nodes/1/", "clusters/b300/launcher/"]),
}


def test_one_click_leads_each_persona_to_their_answer_and_to_accessible_pages(bare_machine, page, check_accessibility):
    demo = bare_machine.start("demo")
    for turn, (persona, (answer, paths)) in enumerate(TOURS.items()):
        page.emulate_media(color_scheme="dark" if turn % 2 else "light")
        page.goto(f"{demo.url}/sign-in/")
        page.get_by_role("button", name=persona).first.click()
        expect(page.locator(".answer")).to_contain_text(re.compile(answer))
        for path in ["", *paths]:
            page.goto(f"{demo.url}/{path}")
            page.set_viewport_size(PHONE)
            check_accessibility()
        page.set_viewport_size(WIDE)
        check_accessibility()

    page.get_by_text("Times are in").click()
    page.get_by_role("link", name="API reference").click()
    expect(page.get_by_text("/api/v1/launcher/decisions").first).to_be_visible()

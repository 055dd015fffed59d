from playwright.sync_api import expect

RENAME = """
from budgets.models import User
User.objects.filter(username="researcher").update(name="Somebody Else")
"""


def test_a_double_click_a_reload_and_back_each_act_once(open_portal, page):
    portal = open_portal()
    url, tokens = portal.installation.url, page.get_by_role("rowheader", name="laptop")
    portal.sign_in("admin")

    page.goto(f"{url}/tokens/")
    portal.fill(Name_of_the_token="laptop")
    page.get_by_role("button", name="Make a token").dblclick()
    portal.sees("Your new token")
    page.reload()
    portal.sees("has been done, once")
    expect(tokens).to_have_count(1)

    page.goto(f"{url}/clusters/h100/maintenance/new/")
    portal.fill(What="Firmware", Nodes="node001")
    expect(page.locator("#preview")).to_contain_text("32 GPU-hours")
    page.get_by_role("button", name="Plan it").click()
    portal.sees("The maintenance is planned")
    page.go_back()
    expect(page.get_by_label("What")).to_have_value("Firmware")
    page.get_by_role("button", name="Plan it").click()
    portal.sees("has been done, once")

    page.goto(f"{url}/people/")
    portal.go("researcher")
    portal.send("Save", Name="Somebody")
    portal.sees("Saved Somebody")
    page.go_back()
    portal.installation.python(RENAME)
    portal.send("Save", Name="A Third")
    portal.sees("Name was “Somebody”, and is now “Somebody Else”")
    portal.send("Save")
    portal.sees("Saved A Third")

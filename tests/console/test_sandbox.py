"""The view of one real sandbox."""

import re

from playwright.sync_api import expect

from console.driver import Console, open_sandbox, part, rows
from sandgate import SandboxSpec

MARKUP = "<img/src=x/onerror=alert(1)></td><script>alert(2)</script>"


def test_one_sandbox_shows_its_limits_processes_output_and_history(page, console, busy):
    open_sandbox(page, console, busy)
    expect(part(page, "limits")).to_contain_text(re.compile(r"Memory[\d.]+ [KM]iB of 64 MiB"))
    expect(part(page, "cpu")).to_contain_text("10% limit")
    loop = part(page, "processes").get_by_role("row").filter(has_text="while :")
    expect(loop).to_contain_text(re.compile(r"background0[\d.]+s[\d.]+ [KM]iB"))
    expect(part(page, "output").locator(".stderr")).to_have_text("warning\n")
    busy.reader.write("10%\r\x1b[32mdone ✓\x1b[0m\r\n")
    expect(part(page, "output")).to_contain_text("done ✓")
    assert "10%" not in part(page, "output").text_content()
    expect(part(page, "history")).to_contain_text("exit 3")
    expect(part(page, "history").get_by_role("row").last).to_contain_text("Created")
    page.get_by_role("option").filter(has_text="exit 3").click()
    expect(part(page, "output")).to_have_text("Exit 3")


def test_all_that_others_chose_is_shown_as_text(page, console, controller, images):
    owner = f"spiffe://example.org/{MARKUP}"
    spec = SandboxSpec(
        image=images.busybox,
        labels={"note": f"{MARKUP}\u202egpj.exe", "long": "W" * 4000},
        working_dir=f"/{MARKUP}",
    )
    box = controller.client(controller.issue(owner)).create(spec)
    box.write_file(MARKUP, b"")
    box.exec(["sh", "-c", 'echo "$0:x:0:0::/:" >/etc/passwd', "<b>root</b>"])
    script = f"printf '\\377\\033]0;title\\007'; echo '{MARKUP}'; sleep 600; : \u202e"
    command = box.spawn(script)
    dialogs, requests = [], []
    page.on("dialog", lambda dialog: dialogs.append(dialog))
    page.on("request", lambda request: requests.append(request.url))

    page.goto(console.url)
    rows(page).filter(has_text=owner).click()
    expect(part(page, "details")).to_contain_text(f"note={MARKUP}\\u{{202e}}gpj.exe")
    expect(part(page, "output")).to_have_text(f"\ufffd\\u{{1b}}]0;title\\u{{7}}{MARKUP}\n")
    for name in ("commands", "processes", "history"):
        expect(part(page, name)).to_contain_text(MARKUP)
    expect(part(page, "processes")).to_contain_text("<b>root</b>")
    page.get_by_role("button", name="Destroy").click()
    expect(page.get_by_role("dialog")).to_contain_text(owner)

    assert "\u202e" not in page.content()
    assert page.locator("body script, main img").count() == 0
    assert page.locator(".detail").evaluate("view => view.scrollWidth <= view.clientWidth")
    assert not dialogs
    assert all(re.fullmatch(rf"{console.origin}/(api|\w+\.\w+)?", url) for url in requests)
    command.cancel()
    part(page, "confirm").click()
    expect(part(page, "status")).to_have_text("Destroyed")
    page.reload()
    expect(part(page, "history").get_by_text("Destroyed", exact=True)).to_be_visible()


def test_a_flood_of_output_leaves_only_its_end_in_the_page(page, console, create, images):
    box = create(image=images.busybox)
    flood = box.spawn("echo begun; read _; yes | head -c 30000000; echo end", detach=True)
    open_sandbox(page, console, box)
    expect(part(page, "output")).to_contain_text("begun")
    flood.write("\n")
    expect(part(page, "output")).to_contain_text(re.compile(r"y\nend\nExit 0$"))
    assert len(part(page, "output").text_content()) < 10_000


def test_it_has_the_callers_rights_and_no_more(page, controller, busy):
    with Console(controller.issue("dashboard")) as console:
        open_sandbox(page, console, busy)
        expect(part(page, "limits")).to_contain_text("of 64 MiB")
        expect(part(page, "commands-note")).to_contain_text("exec")
        expect(part(page, "history-note")).to_contain_text("history")
        expect(part(page, "destroy")).to_be_disabled()
        part(page, "destroy").evaluate("button => { button.disabled = false; button.click(); }")
        part(page, "confirm").click()
        expect(part(page, "action-problem")).to_contain_text("destroy")
    with Console(controller.issue("neighbour")) as console:
        page.goto(console.url)
        expect(page.get_by_text("No sandboxes yet.")).to_be_visible()
        page.goto(f"{console.origin}/#/{busy.id}")
        expect(part(page, "problem")).to_contain_text("does not exist")
    assert busy.refresh().status == "running"

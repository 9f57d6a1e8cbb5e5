"""A long list, made of copies of one real sandbox's answers. `scale.py` times real sandboxes."""

from playwright.sync_api import expect

from console.driver import rows

COUNT = 500


def multiply(route):
    if route.request.post_data_json["call"] != "fleet":
        return route.continue_()
    answer = route.fetch().json()
    copies = []
    for real in answer["sandboxes"][:1]:
        for number in range(COUNT):
            names = {"id": f"{number:024}", "name": f"copy-{number:03}"}
            copies.append({**real, **names, "state": real["state"] and {**real["state"], **names}})
    route.fulfill(json={**answer, "sandboxes": copies})


def test_only_the_rows_in_view_exist_and_an_update_keeps_them(page, console, create, images):
    box = create(image=images.busybox)
    page.goto(console.url)
    expect(rows(page)).to_contain_text([box.state.name])
    page.route("**/api", multiply)
    page.reload()
    expect(page.locator("#running-count")).to_have_text(str(COUNT))
    assert rows(page).count() < 25

    for _ in range(2):
        page.get_by_role("button", name="Name").click()
    expect(rows(page).first).to_contain_text("copy-499")
    page.locator("#grid").focus()
    for key in ("End", "PageUp", "PageDown", "k"):
        page.keyboard.press(key)
    chosen = page.get_by_role("row", selected=True)
    expect(chosen).to_contain_text("copy-001")
    expect(chosen).to_be_in_viewport(ratio=0.99)
    assert rows(page).count() < 25

    node, line = chosen.element_handle(), chosen.locator(".line")
    expect(line).not_to_have_attribute("d", line.get_attribute("d"))
    assert node.evaluate("node => node.isConnected")
    page.get_by_label("Filter").fill("copy-25")
    expect(rows(page)).to_have_count(10)
    expect(rows(page).first).to_be_in_viewport()
    page.unroute_all(behavior="ignoreErrors")

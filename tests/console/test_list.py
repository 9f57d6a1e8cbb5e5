"""The list of real sandboxes, and what holds for every view."""

import re

import pytest
from playwright.sync_api import expect

from console.driver import new_page, part, rows

# Each piece of text that is in view, as the contrast of its colour against its background.
LEAST_CONTRAST = """() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminance = (colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((c) => linear(c / 255));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const background = (node) => {
        const colour = getComputedStyle(node).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? background(node.parentElement) : colour;
    };
    const hasText = (node) => [...node.childNodes].some((child) => child.data?.trim());
    const ratios = [...document.querySelectorAll("body *")]
        .filter((node) => hasText(node) && node.checkVisibility())
        .map((node) => luminance(getComputedStyle(node).color) / luminance(background(node)));
    return {
        least: Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio))),
        isDark: luminance(background(document.body)) < 0.2,
    };
}"""


def test_the_list_follows_sandboxes_as_they_come_change_and_go(page, console, create, images, busy):
    page.goto(console.url)
    cells = rows(page).filter(has_text="busy").filter(has_text="of 64 MiB").get_by_role("gridcell")
    expected = [f"busy{images.busybox}", "Running", "admin", re.compile(r"^([5-9]|1\d)%$")]
    expect(cells).to_have_text([*expected, re.compile(r"^[\d.]+ [KM]iB of"), re.compile(r"^5\dm$")])
    expect(page.locator("#total-cpu .line")).to_have_attribute("d", re.compile(r"^M[\d.,]+L"))

    box = create(image=images.busybox)
    row = rows(page).filter(has_text=box.state.name)
    expect(row).to_contain_text("Running")
    box.extend(5 * 3600)
    expect(row).to_contain_text("4h 59m")
    box.stop()
    expect(row).to_contain_text("Stopped")
    page.get_by_label("Status").select_option("stopped")
    expect(rows(page)).to_have_count(1)
    box.destroy()
    expect(page.get_by_text("No sandbox matches.")).to_be_visible()


def test_a_sandbox_is_found_stopped_and_destroyed_by_keyboard(page, console, create, images, busy):
    box = create(image=images.busybox, labels={"run": "nightly"})
    press = page.keyboard.press
    page.goto(console.url)
    expect(rows(page).filter(has_text=box.state.name)).to_be_visible()
    press("/")
    page.keyboard.type("RUN=night")
    expect(rows(page)).to_have_count(1)
    press("ArrowDown")
    press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(box.state.name)

    # A second Enter only cancels, and Escape closes no more than the question.
    for key in ("Tab", "Enter", "Enter", "Enter", "Escape"):
        press(key)
    expect(part(page, "stop")).to_be_focused()
    expect(page.locator("#consequence")).to_contain_text("Its files stay.")
    assert box.refresh().status == "running"
    for key in ("Enter", "Tab", "Enter"):
        press(key)
    expect(part(page, "status")).to_have_text("Stopped")
    assert box.refresh().status == "stopped"
    expect(part(page, "destroy")).to_be_enabled()
    for key in ("Tab", "Enter", "Tab", "Enter"):
        press(key)
    expect(part(page, "status")).to_have_text("Destroyed")
    press("Escape")
    expect(page.get_by_text("No sandbox matches.")).to_be_visible()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_the_contrast_that_wcag_asks_for(browser, console, busy, scheme):
    with new_page(browser, color_scheme=scheme) as page:
        page.goto(console.url)
        expect(rows(page).first).to_be_visible()
        views = [page.evaluate(LEAST_CONTRAST)]
        page.goto(f"{console.origin}/#/{busy.id}")
        expect(part(page, "output")).to_contain_text("warning")
        views.append(page.evaluate(LEAST_CONTRAST))
    assert all(4.5 <= view["least"] < 21 and view["isDark"] == (scheme == "dark") for view in views)


def test_it_says_when_the_controller_is_away_and_recovers(page, console, controller, busy):
    page.goto(console.url)
    expect(page.locator("#connection")).to_have_text("Live")
    controller.kill()
    try:
        expect(page.get_by_role("alert")).to_contain_text("Cannot reach the controller")
        expect(rows(page).filter(has_text="of 64 MiB")).to_have_count(0)
    finally:
        controller.start()
    expect(page.locator("#connection")).to_have_text("Live")
    expect(rows(page).filter(has_text="of 64 MiB")).to_have_count(1)

"""What a person does on a page, and sees there."""


def text(page, part="main"):
    """Once the page has what it was waiting for."""
    page.wait_for_selector("html:not(:has(meta[http-equiv=refresh])) main", state="attached")
    return " ".join(page.locator(part).first.inner_text().split())


def rows(page, under=None):
    """Of the page's first table, or of the one under the heading with this id."""
    text(page)
    table = page.locator(f"#{under} ~ .list" if under else ".list").first
    return [" ".join(row.split()) for row in table.locator("tbody tr").all_inner_texts()]


def follow(page, name, within="main"):
    with page.expect_navigation():
        page.locator(within).get_by_role("link", name=name, exact=True).first.click()


def submit(page, fields):
    """`fields` are by their labels. Returns the answer's status."""
    for label, value in fields.items():
        field = page.get_by_label(label, exact=True)
        field.select_option(label=value) if field.evaluate("one => 'options' in one") else field.fill(value)
    with page.expect_navigation() as navigation:
        page.locator("main form button").first.click()
    return navigation.value.status


def fault(page, label):
    """What the form says beside this field."""
    return page.locator(
        "#" + page.get_by_label(label, exact=True).get_attribute("aria-describedby")
    ).inner_text()

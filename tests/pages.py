"""Waiting for the review page."""


def settled(page):
    """Return the page once it has read what the browser stores for it."""
    page.locator("[aria-busy=true]").wait_for(state="detached")
    return page

"""Working the report in a browser."""


def settled(page):
    page.wait_for_selector("body[aria-busy=false]")


def figure(page, title):
    return page.locator("figure").filter(has=page.locator("figcaption b", has_text=title))


def traces(where, mode=None):
    found = where.locator(".plot").evaluate_all("plots => plots.flatMap(plot => plot.data)")
    return [trace for trace in found if mode in (None, trace.get("mode"))]


def range_of(where, axis):
    return where.locator(".plot").evaluate(f"plot => plot._fullLayout.{axis}axis.range")


def point_in(where, share):
    """The place on the screen that is this share of the way along a plot's time axis."""
    where.scroll_into_view_if_needed()
    where.evaluate("() => new Promise(requestAnimationFrame)")  # by when the page has heard of the scrolling
    area = where.locator(".bglayer .bg, .gridlayer").last.evaluate(
        "part => { const { l, w } = part.closest('.plot')._fullLayout._size, box = part.closest('.area')"
        ".getBoundingClientRect(); return [box.x + l, w, box.y + 15] }"
    )
    return area[0] + share * area[1], area[2]


def zoom(page, where, start, end):
    page.mouse.move(*point_in(where, start))
    page.mouse.down()
    page.mouse.move(*point_in(where, end), steps=2)
    page.mouse.up()
    settled(page)


def reset_zoom(page, where):
    page.mouse.dblclick(*point_in(where, 0.5))
    settled(page)


def hover(page, where, share):
    page.mouse.move(*point_in(where, share))
    return page.locator("#tip").inner_text()

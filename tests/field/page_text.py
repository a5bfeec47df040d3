"""What a page in a browser says."""


def stats(scope):
    """Each big figure's text, by its title."""
    texts = (text.partition("\n") for text in scope.locator(".stats > div").all_inner_texts())
    return {title: " ".join(rest.split()) for title, _, rest in texts}


def rows(scope):
    """The cells of each row of the tables, by the first. A folded table counts too."""
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return {first: rest for first, *rest in scope.locator("tbody tr").evaluate_all(cells)}

"""One module per verb. Each has a `main` function, or a Typer `app` if it has verbs of its own."""

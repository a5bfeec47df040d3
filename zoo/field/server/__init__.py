"""`zoo serve`: an `Adapter` behind HTTP. Only `serve` imports without the extra."""
